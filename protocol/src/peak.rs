//! The highest value of the recent past: what makes a level or a count rise at once and fall late.

use std::collections::VecDeque;
use std::time::Duration;

/// Times are measured from any fixed start.
#[derive(Clone, Debug, Default)]
pub struct RecentPeak {
    current: u32,
    /// Higher values. They fall toward the back, so there are fewer than the peak.
    earlier: VecDeque<Earlier>,
}

#[derive(Clone, Copy, Debug)]
struct Earlier {
    value: u32,
    ended_at: Duration,
}

impl RecentPeak {
    /// The value is `value` from `now` until the next call.
    pub fn set(&mut self, now: Duration, value: u32) {
        while self.earlier.back().is_some_and(|earlier| earlier.value <= value) {
            self.earlier.pop_back();
        }
        if value < self.current {
            self.earlier.push_back(Earlier { value: self.current, ended_at: now });
        }
        self.current = value;
    }

    /// The highest value at any moment of the last `window`.
    pub fn within(&self, now: Duration, window: Duration) -> u32 {
        let recent = self.earlier.iter().find(|earlier| now.saturating_sub(earlier.ended_at) < window);
        recent.map_or(self.current, |earlier| earlier.value)
    }

    /// Frees the memory of what no window up to `longest` would show.
    pub fn forget(&mut self, now: Duration, longest: Duration) {
        while self.earlier.front().is_some_and(|earlier| now.saturating_sub(earlier.ended_at) >= longest) {
            self.earlier.pop_front();
        }
        if self.earlier.len() < self.earlier.capacity() / 4 {
            self.earlier.shrink_to_fit();
        }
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
        peak.forget(at(25), at(5));
        assert_eq!(peak.within(at(25), at(99)), 4);
    }
}
