//! The budget that keeps retries from doubling the load on a service that is failing.

use std::time::Duration;

const RETRIES_PER_REQUEST: f64 = 0.2;
const RETRIES_PER_SECOND: f64 = 10.0;
const SMALLEST_BURST: u32 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct RetryBudget {
    /// Retries that requests and time have not yet paid for.
    debt: f64,
    paid_until: Duration,
}

impl RetryBudget {
    pub fn note_request(&mut self) {
        self.debt = (self.debt - RETRIES_PER_REQUEST).max(0.0);
    }

    /// Takes one retry, if there is one. A burst may be as large as the service's `slots`, for when a node dies.
    pub fn take(&mut self, now: Duration, slots: u32) -> bool {
        let seconds = now.saturating_sub(self.paid_until).as_secs_f64();
        self.debt = (self.debt - seconds * RETRIES_PER_SECOND).max(0.0);
        self.paid_until = now;
        let has_retry = self.debt + 1.0 <= f64::from(slots.max(SMALLEST_BURST));
        if has_retry {
            self.debt += 1.0;
        }
        has_retry
    }
}
