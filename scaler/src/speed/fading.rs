//! A mean in which the past counts less and less.

/// One count of events stands for at most this many seconds of the usual rate.
const MOST_SECONDS_OF_EVENTS: f64 = 100.0;

/// An exponentially weighted mean of an `amount` for each unit of `per`, such as work for each second.
///
/// It has no starting value to forget: at first it is the plain mean of all so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fading {
    amount: f64,
    per: f64,
}

impl Fading {
    /// A mean as if `value` had been seen for `per`.
    pub fn seeded(value: f64, per: f64) -> Self {
        Self { amount: value * per, per }
    }

    /// Adds a measurement. Older ones fade by a factor of e over each `memory` of `per`.
    pub fn add(&mut self, amount: f64, per: f64, memory: f64) {
        let kept = (-per / memory).exp();
        *self = Self { amount: self.amount * kept + amount, per: self.per * kept + per };
    }

    /// For a rate of events, which one wild count must not bend.
    pub fn add_events(&mut self, events: f64, seconds: f64, memory: f64) {
        self.add(events.min(self.or_zero().max(1.0) * MOST_SECONDS_OF_EVENTS), seconds, memory);
    }

    pub fn value(self) -> Option<f64> {
        (self.per > 0.0).then(|| self.amount / self.per)
    }

    pub fn or_zero(self) -> f64 {
        self.value().unwrap_or(0.0)
    }
}
