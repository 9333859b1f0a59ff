//! Whether one revision fails clearly more often than another. It is asked each second, on counts that only grow.

use std::time::Duration;

/// A pod's hang shows within this.
const SHORTEST_TRIAL: Duration = Duration::from_secs(10);
/// With little traffic, a revision that has failed nothing passes after this.
const QUIET_TRIAL: Duration = Duration::from_secs(60);
/// One that is in doubt, and has not been shown to be worse, passes after this.
pub const LONGEST_TRIAL: Duration = Duration::from_mins(10);
/// One revision is worse only if chance would give so uneven a result less often than this.
const SIGNIFICANCE: f64 = 1e-4;
/// And only if its odds of failing are so many times the other's. Given a long trial, any difference is significant.
const CLEAR_ODDS_RATIO: f64 = 2.0;
/// Failures that come together have one cause, so a pod's second counts for no more than this many.
const MOST_FAILURES_AT_ONCE: f64 = 2.0;
/// So a verdict needs failures in three seconds or pods.
const FEWEST_FAILURES: f64 = 3.0 * MOST_FAILURES_AT_ONCE;
/// A revision that fails one request in twenty seldom answers this many in a row.
const ENOUGH_CLEAN_ANSWERS: f64 = 100.0;
/// So one that fails more than one request in fifty beyond the other's never has enough.
const MORE_ANSWERS_PER_FAILURE: f64 = 50.0;

/// Requests that went well and badly, weighted so that a burst is not taken for many independent failures.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    pub good: f64,
    pub bad: f64,
}

impl Sample {
    /// Adds what `pods` pods have done in about one second.
    pub fn add(&mut self, good: f64, bad: f64, pods: u32) {
        let weight = (MOST_FAILURES_AT_ONCE * f64::from(pods.max(1)) / bad).min(1.0);
        self.good += good * weight;
        self.bad += bad * weight;
    }

    /// Lets the past fade, so that it counts for at most so many requests.
    pub fn limit_to(&mut self, requests: f64) {
        let weight = (requests / self.total()).min(1.0);
        *self = Self { good: self.good * weight, bad: self.bad * weight };
    }

    pub fn total(self) -> f64 {
        self.good + self.bad
    }

    pub fn bad_share(self) -> f64 {
        if self.bad > 0.0 { self.bad / self.total() } else { 0.0 }
    }

    pub fn is_clearly_worse_than(self, other: Self) -> bool {
        self.bad >= FEWEST_FAILURES
            && self.bad * other.good > CLEAR_ODDS_RATIO * other.bad * self.good
            && chance_of_so_many(self, other) < SIGNIFICANCE
    }

    /// Whether it needs no more trial, having `served` for so long. `is_idle` says that the service has no traffic.
    pub fn has_passed(self, other: Self, served: Duration, is_idle: bool) -> bool {
        let is_clean = self.excess_over(other) < 0.5;
        (served >= SHORTEST_TRIAL && self.is_shown_as_good_as(other))
            || (is_clean && (is_idle || served >= QUIET_TRIAL))
    }

    /// Its failures beyond those that the other's rate explains.
    fn excess_over(self, other: Self) -> f64 {
        (self.bad - other.bad_share() * self.total()).max(0.0)
    }

    /// Whether it has answered so much, with so few excess failures, that waiting for more would show nothing.
    fn is_shown_as_good_as(self, other: Self) -> bool {
        self.total() >= ENOUGH_CLEAN_ANSWERS + MORE_ANSWERS_PER_FAILURE * self.excess_over(other)
    }
}

/// Fisher's exact test, one-sided: the chance that `one` would get so many of all the failures, were the two equal.
fn chance_of_so_many(one: Sample, other: Sample) -> f64 {
    /// Terms this far below or above the observed one no longer change the answer.
    const NEGLIGIBLE: f64 = 1e-9;
    let [a, b, c, d] = [one.bad, one.good, other.bad, other.good].map(f64::round);
    // Each is the sum of the tables' probabilities on one side of the observed table, relative to that table's.
    let tail = |[mut a, mut b, mut c, mut d]: [f64; 4]| {
        let (mut term, mut sum) = (1.0, 0.0);
        while (NEGLIGIBLE..1.0 / NEGLIGIBLE).contains(&term) {
            term *= b * c / ((a + 1.0) * (d + 1.0));
            sum += term;
            [a, b, c, d] = [a + 1.0, b - 1.0, c - 1.0, d + 1.0];
        }
        sum
    };
    let (more, fewer) = (tail([a, b, c, d]), tail([b, a, d, c]));
    (1.0 + more) / (1.0 + more + fewer)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(good: u32, bad: u32) -> Sample {
        Sample { good: good.into(), bad: bad.into() }
    }

    #[test]
    fn the_chance_is_that_of_the_hypergeometric_distribution() {
        for (one, other, expected) in [
            (sample(0, 4), sample(4, 0), 1.0 / 70.0),
            (sample(1, 3), sample(3, 1), 17.0 / 70.0),
            (sample(4, 0), sample(0, 4), 1.0),
            (sample(0, 9), sample(0, 0), 1.0),
        ] {
            assert!((chance_of_so_many(one, other) - expected).abs() < 1e-9, "{one:?} {other:?}");
        }
    }

    #[test]
    fn worse_needs_enough_failures_a_clear_margin_and_something_to_compare_with() {
        for (new, old, expected) in [
            (sample(0, 6), sample(100, 0), true),
            (sample(0, 5), sample(10_000, 0), false),
            (sample(0, 100), sample(0, 100), false),
            (sample(0, 100), sample(0, 0), false),
            (sample(0, 100), sample(40, 60), true),
            (sample(940_000, 60_000), sample(950_000, 50_000), false),
        ] {
            assert_eq!(new.is_clearly_worse_than(old), expected, "{new:?} {old:?}");
        }
    }

    #[test]
    fn one_burst_is_no_verdict_however_large() {
        let mut new = sample(100, 0);
        new.add(0.0, 500.0, 1);
        assert!(!new.is_clearly_worse_than(sample(1000, 0)));
        assert_eq!([149, 200].map(|good| sample(good, 2).is_shown_as_good_as(sample(100, 0))), [false, true]);
    }
}
