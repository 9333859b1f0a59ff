//! The peak work of each step of the clock, in a byte a step.

use std::collections::VecDeque;

/// Code `n` stands for this many replicas, times [`RATIO`] to the power `n`. Code 0 is no work.
const LEAST_WORK: f64 = 0.05;
const RATIO: f64 = 1.045;
const UNKNOWN: u8 = u8::MAX;

/// A series as it is kept across a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkRecord {
    pub step_seconds: u32,
    /// When its last step ended, in seconds since 1970.
    pub until: u64,
    /// One for each step, oldest first.
    pub codes: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Series {
    /// It begins with the first step that had any work.
    codes: VecDeque<u8>,
    /// The step that is under way, counted from 1970, and its peak so far.
    step: u64,
    peak: Option<f64>,
}

impl Series {
    pub fn restore(record: &WorkRecord, most_steps: usize) -> Self {
        let newest = &record.codes[record.codes.len().saturating_sub(most_steps)..];
        Self {
            codes: newest.iter().copied().collect(),
            step: record.until / u64::from(record.step_seconds),
            peak: None,
        }
    }

    pub fn record(&self, step_seconds: u32) -> WorkRecord {
        WorkRecord { step_seconds, until: self.step * u64::from(step_seconds), codes: self.codes.clone().into() }
    }

    /// Returns how many steps have ended since the last call.
    pub fn add(&mut self, step: u64, work: Option<f64>, most_steps: usize) -> u64 {
        let ended = step.saturating_sub(self.step);
        // A clock that is set back by a little only makes one step longer.
        if step.abs_diff(self.step) > most_steps as u64 {
            *self = Self { step, ..Self::default() };
        } else if ended > 0 {
            let code = self.peak.take().map_or(UNKNOWN, encode);
            self.step = step;
            for code in std::iter::once(code).chain(std::iter::repeat_n(UNKNOWN, ended as usize - 1)) {
                self.push(code, most_steps);
            }
        }
        self.peak = self.peak.into_iter().chain(work).reduce(f64::max);
        ended
    }

    fn push(&mut self, code: u8, most_steps: usize) {
        if self.codes.len() == most_steps {
            self.codes.pop_front();
            // So that a service that has gone quiet takes no memory.
            if !has_work(code) && !self.codes.iter().copied().any(has_work) {
                self.codes = VecDeque::new();
            }
        }
        if self.codes.is_empty() && !has_work(code) {
            return;
        }
        if self.codes.len() == self.codes.capacity() {
            self.codes.reserve_exact((self.codes.len() / 4 + 8).min(most_steps - self.codes.len()));
        }
        self.codes.push_back(code);
    }

    /// The work of the step that began so many before the one under way.
    pub fn ago(&self, steps: usize) -> Option<f64> {
        decode(*self.codes.get(self.codes.len().checked_sub(steps)?)?)
    }

    /// Oldest first. A step that is not known is NaN.
    pub fn all(&self) -> Vec<f32> {
        self.codes.iter().map(|&code| decode(code).map_or(f32::NAN, |work| work as f32)).collect()
    }

    pub fn highest(&self) -> f64 {
        self.codes.iter().copied().filter(|&code| code != UNKNOWN).max().and_then(decode).unwrap_or(0.0)
    }
}

fn has_work(code: u8) -> bool {
    code != 0 && code != UNKNOWN
}

fn encode(work: f64) -> u8 {
    ((work / LEAST_WORK).log(RATIO).round() as u8).min(UNKNOWN - 1)
}

fn decode(code: u8) -> Option<f64> {
    match code {
        0 => Some(0.0),
        UNKNOWN => None,
        _ => Some(LEAST_WORK * RATIO.powi(code.into())),
    }
}
