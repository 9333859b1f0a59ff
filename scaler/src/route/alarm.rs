//! Tells when a queue has grown so fast that the autoscaler should look at once.

use std::time::Duration;

use weir_protocol::peak::RecentPeak;

/// Each gateway sees only its part of a burst.
const LEAST_PER_POD: u32 = 2;
/// It rings again within this time only for a queue that is an eighth longer.
const MEMORY: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct Alarm(RecentPeak);

impl Alarm {
    pub fn rings(&mut self, now: Duration, queued: u32, pods: u32) -> bool {
        if pods == 0 || queued < LEAST_PER_POD.saturating_mul(pods) {
            return false;
        }
        let rung_at = self.0.within(now, MEMORY);
        if queued <= rung_at + rung_at / 8 {
            return false;
        }
        self.0.set(now, queued);
        self.0.set(now, 0);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_growing_queue_rings_ever_more_rarely_and_one_that_stands_hardly_at_all() {
        let mut alarm = Alarm::default();
        let rung: Vec<_> = (0..40).filter(|&queued| alarm.rings(Duration::ZERO, queued, 2)).collect();
        assert_eq!(rung, [4, 5, 6, 7, 8, 10, 12, 14, 16, 19, 22, 25, 29, 33, 38]);
        assert_eq!((1..60).filter(|&second| alarm.rings(Duration::from_secs(second), 40, 2)).count(), 2);
    }
}
