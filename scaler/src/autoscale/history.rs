//! The recent values of one figure. An operator holds several for each service, so they are kept small.

use std::collections::VecDeque;
use std::time::Duration;

/// Observations are never exactly a second apart, so a span counts as covered when it is this many seconds short.
const JITTER_SECONDS: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
struct Sample<T> {
    /// Half the size of a `Duration`.
    at_nanos: u64,
    value: T,
}

impl<T> Sample<T> {
    fn at(&self) -> Duration {
        Duration::from_nanos(self.at_nanos)
    }
}

/// One value for each observation, oldest first.
#[derive(Clone, Debug, Default)]
pub struct History<T>(VecDeque<Sample<T>>);

impl<T: Copy> History<T> {
    /// Adds a value, and forgets those that are not needed to look back by `longest_span`.
    pub fn push(&mut self, at: Duration, value: T, longest_span: Duration) {
        // The length soon stops growing, so doubling the capacity would waste up to half of it.
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(self.0.len() / 8 + 2);
        }
        self.0.push_back(Sample { at_nanos: at.as_nanos().try_into().unwrap_or(u64::MAX), value });
        while self.0.get(1).is_some_and(|second| second.at() + longest_span <= at) {
            self.0.pop_front();
        }
        if self.0.len() < self.0.capacity() / 2 {
            self.0.shrink_to_fit();
        }
    }

    pub fn latest(&self) -> Option<T> {
        self.0.back().map(|sample| sample.value)
    }

    pub fn latest_at(&self) -> Option<Duration> {
        self.0.back().map(Sample::at)
    }

    /// The oldest value that is no older than `span`.
    pub fn oldest_within(&self, span: Duration) -> Option<T> {
        let now = self.latest_at()?;
        let index = self.0.partition_point(|sample| sample.at() + span < now);
        self.0.get(index).map(|sample| sample.value)
    }

    /// The newest value that is at least `span` old, and its age.
    pub fn latest_before(&self, span: Duration) -> Option<(T, Duration)> {
        let now = self.latest_at()?;
        self.0.iter().rfind(|sample| sample.at() + span <= now).map(|sample| (sample.value, now - sample.at()))
    }

    /// The least that `figure` has been for the whole of `span`. Zero if the history is shorter.
    pub fn least(&self, span: Duration, figure: impl Fn(T) -> u32) -> u32 {
        let Some(now) = self.latest_at() else { return 0 };
        let Some(start) = self.0.iter().rposition(|sample| sample.at() + span <= now) else { return 0 };
        self.0.range(start..).map(|sample| figure(sample.value)).min().unwrap_or(0)
    }

    /// The rate over `span` of an `amount` that each value counts since the one before it.
    pub fn per_second(&self, span: Duration, amount: impl Fn(T) -> f64) -> f64 {
        let enough_seconds = span.as_secs_f64() - JITTER_SECONDS;
        let mut sum = 0.0;
        let mut seconds = 0.0;
        let mut newest_first = self.0.iter().rev().peekable();
        while seconds <= enough_seconds
            && let Some(sample) = newest_first.next()
        {
            sum += amount(sample.value);
            if let Some(earlier) = newest_first.peek() {
                seconds += Duration::from_nanos(sample.at_nanos.saturating_sub(earlier.at_nanos)).as_secs_f64();
            }
        }
        (sum / f64::max(seconds, enough_seconds)).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_looks_back_by_its_span_and_holds_little_more() {
        let seconds = Duration::from_secs;
        let mut history = History::default();
        for second in 0..1000 {
            let longest_span = if second < 900 { seconds(600) } else { seconds(64) };
            history.push(seconds(second.into()), second, longest_span);
        }
        assert_eq!(history.oldest_within(seconds(64)), Some(935));
        assert_eq!(history.least(seconds(64), |value| value), 935);
        assert_eq!(history.least(seconds(65), |value| value), 0);
        assert_eq!(history.per_second(seconds(3), f64::from), 998.0);
        assert!(history.0.capacity() < 80, "{}", history.0.capacity());
    }
}
