//! An engine that keeps saying that it is full while it runs nothing. Its requests wait and never fail, so no tally shows it.

use std::time::Duration;

/// Longer than a gateway's longest pause between two offers.
const PERIOD: Duration = Duration::from_secs(5);

/// The refusals since the engine's last progress.
#[derive(Clone, Copy, Default)]
pub struct IdleRefusals(Option<Span>);

#[derive(Clone, Copy)]
struct Span {
    first: Duration,
    last: Duration,
}

impl IdleRefusals {
    pub fn add(&mut self, now: Duration) {
        let first = self.unbroken(now).map_or(now, |span| span.first);
        self.0 = Some(Span { first, last: now });
    }

    pub fn are_lasting(self, now: Duration) -> bool {
        self.unbroken(now).is_some_and(|span| now >= span.first + PERIOD)
    }

    fn unbroken(self, now: Duration) -> Option<Span> {
        self.0.filter(|span| now < span.last + PERIOD)
    }
}
