//! The highest value of the recent past: what makes a level or a count rise at once and fall late.

use std::collections::VecDeque;
use std::time::Duration;

/// Times are measured from any fixed start.
#[derive(Clone, Debug, Default)]
pub struct RecentPeak {
    current: u32,
    /// Higher values, with the time each ended. They fall toward the back, so there are fewer than the peak.
    ended: VecDeque<(Duration, u32)>,
}

impl RecentPeak {
    /// The value is `value` from `now` until the next call.
    pub fn set(&mut self, now: Duration, value: u32) {
        while self.ended.back().is_some_and(|&(_, earlier)| earlier <= value) {
            self.ended.pop_back();
        }
        if value < self.current {
            self.ended.push_back((now, self.current));
        }
        self.current = value;
    }

    /// The highest value at any moment of the last `window`.
    pub fn within(&self, now: Duration, window: Duration) -> u32 {
        let recent = self.ended.iter().find(|&&(ended, _)| now.saturating_sub(ended) < window);
        recent.map_or(self.current, |&(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_peak_lasts_one_window_from_its_end() {
        let at = Duration::from_secs;
        let mut peak = RecentPeak::default();
        for (time, value) in [(0, 9), (20, 2), (21, 4), (23, 0)] {
            peak.set(at(time), value);
        }
        assert_eq!([24, 25, 27, 28].map(|time| peak.within(at(time), at(5))), [9, 4, 4, 0]);
    }
}
