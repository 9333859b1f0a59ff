//! How many recent requests have failed, and the level that this deserves.

use std::collections::VecDeque;
use std::time::Duration;

use crate::health::{CALM_PERIOD, Level};

/// Fewer failures than this grade nothing.
pub const MIN_FAILURES: u64 = 6;
const WARNING_SHARE: f64 = 0.05;
const CRITICAL_SHARE: f64 = 0.5;
/// With little traffic, the tally reaches further back until it holds this many requests, but no further than this.
const ENOUGH_REQUESTS: u64 = 20;
const LONGEST_REACH: Duration = Duration::from_mins(5);
/// Failures are forgiven once there has been none for this long.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);
const BUCKET: Duration = Duration::from_secs(1);

/// Requests that ran to their end, and those that an engine failed. Clients' mistakes and cancels are in neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub served: u64,
    pub failed: u64,
}

impl Tally {
    pub const SERVED: Self = Self { served: 1, failed: 0 };
    pub const FAILED: Self = Self { served: 0, failed: 1 };

    pub fn total(self) -> u64 {
        self.served.saturating_add(self.failed)
    }

    pub fn failed_share(self) -> Option<f64> {
        (self.total() > 0).then(|| self.failed as f64 / self.total() as f64)
    }

    pub fn level(self) -> Level {
        match self.failed_share() {
            _ if self.failed < MIN_FAILURES => Level::Ok,
            Some(CRITICAL_SHARE..) => Level::Critical,
            Some(WARNING_SHARE..) => Level::Warning,
            _ => Level::Ok,
        }
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { served: self.served.saturating_add(other.served), failed: self.failed.saturating_add(other.failed) }
    }
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    opened: Duration,
    tally: Tally,
}

/// Times are measured from any fixed start.
#[derive(Clone, Debug, Default)]
pub struct RecentTally {
    /// Oldest first. None is empty.
    buckets: VecDeque<Bucket>,
    last_failure: Duration,
}

impl RecentTally {
    pub fn add(&mut self, now: Duration, tally: Tally) {
        if tally.failed > 0 {
            if self.has_forgiven(now) {
                self.buckets.iter_mut().for_each(|bucket| bucket.tally.failed = 0);
                self.buckets.retain(|bucket| bucket.tally.served > 0);
            }
            self.last_failure = now;
        }
        match self.buckets.back_mut() {
            _ if tally.total() == 0 => {}
            Some(bucket) if now < bucket.opened + BUCKET => bucket.tally = bucket.tally.plus(tally),
            _ => {
                // As many buckets hold enough requests, and span more than a calm period.
                if self.buckets.len() as u64 == ENOUGH_REQUESTS {
                    self.buckets.pop_front();
                }
                self.buckets.push_back(Bucket { opened: now, tally });
            }
        }
    }

    pub fn get(&self, now: Duration) -> Tally {
        let mut sum = Tally::default();
        for bucket in self.buckets.iter().rev() {
            let age = now.saturating_sub(bucket.opened);
            let has_enough = age > CALM_PERIOD && sum.total() >= ENOUGH_REQUESTS;
            // Once every request fails, earlier ones must not water that down.
            let precedes_outage = sum.served == 0 && sum.failed >= MIN_FAILURES && bucket.tally.served > 0;
            if has_enough || precedes_outage || age > LONGEST_REACH {
                break;
            }
            sum = sum.plus(bucket.tally);
        }
        if self.has_forgiven(now) {
            sum.failed = 0;
        }
        sum
    }

    fn has_forgiven(&self, now: Duration) -> bool {
        now > self.last_failure + FORGIVEN_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The level after a tally in each of these seconds, `later` seconds after the last.
    fn level(steps: impl IntoIterator<Item = (u64, u64, u64)>, later: u64) -> Level {
        let mut recent = RecentTally::default();
        let mut last = 0;
        for (second, served, failed) in steps {
            recent.add(Duration::from_secs(second), Tally { served, failed });
            last = second;
        }
        recent.get(Duration::from_secs(last + later)).level()
    }

    #[test]
    fn the_share_sets_the_level_and_a_handful_sets_none() {
        let levels = [(0, 5), (200, 6), (100, 6), (6, 6)].map(|(served, failed)| level([(0, served, failed)], 0));
        assert_eq!(levels, [Level::Ok, Level::Ok, Level::Warning, Level::Critical]);
    }

    #[test]
    fn an_outage_shows_with_its_sixth_failure_however_much_was_served_before() {
        for gap in [1, 50] {
            let after = |failures| {
                (0..100).map(|second| (second, 1000, 0)).chain((1..=failures).map(move |n| (99 + n * gap, 0, 1)))
            };
            assert_eq!([5, 6].map(|failures| level(after(failures), 0)), [Level::Ok, Level::Critical]);
        }
    }

    #[test]
    fn failures_are_forgotten_after_enough_answers_or_a_quiet_minute() {
        assert_eq!([60, 61].map(|later| level([(0, 0, 100)], later)), [Level::Critical, Level::Ok]);
        assert_eq!(level([(0, 0, 100), (61, 0, 1)], 0), Level::Ok);
        assert_eq!([19, 20].map(|served| level([(0, 0, 100), (6, served, 0)], 0)), [Level::Critical, Level::Ok]);
    }
}
