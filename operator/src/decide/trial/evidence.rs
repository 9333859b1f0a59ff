//! What one side of a trial has done.

use std::time::Duration;

use weir_crds::TrialFigures;
use weir_protocol::report::Totals;
use weir_scaler::judge::Sample;

use crate::decide::learned::significant;

/// Counts are weighed a second at a time, however often passes come.
const WEIGHING_PERIOD: Duration = Duration::from_millis(900);
/// A mean of fewer says little.
const FEWEST_FOR_A_MEAN: u64 = 5;

#[derive(Debug, Default)]
pub struct Evidence {
    pub failures: Sample,
    pub lateness: Sample,
    pub crashes: u32,
    totals: Totals,
    unweighed: Unweighed,
    weighed_at: Duration,
}

#[derive(Debug, Default)]
struct Unweighed {
    failures: Sample,
    lateness: Sample,
}

impl Evidence {
    /// Adds what so many `pods` have counted. Lateness counts only with a `target`.
    pub fn add(&mut self, now: Duration, counted: &Totals, crashes: u32, target: Option<Duration>, pods: u32) {
        self.totals = self.totals.plus(*counted);
        self.crashes = self.crashes.saturating_add(crashes);
        self.unweighed.failures.good += counted.measured as f64;
        self.unweighed.failures.bad += counted.failed as f64;
        if let Some(late) = target.map(|target| counted.delays.above(target)) {
            self.unweighed.lateness.good += counted.delays.count() - late;
            self.unweighed.lateness.bad += late;
        }
        if now >= self.weighed_at + WEIGHING_PERIOD {
            let Unweighed { failures, lateness } = std::mem::take(&mut self.unweighed);
            self.failures.add(failures.good, failures.bad, pods);
            self.lateness.add(lateness.good, lateness.bad, pods);
            self.weighed_at = now;
        }
    }

    pub fn has_unweighed_failures(&self) -> bool {
        self.unweighed.failures.bad > 0.0
    }

    pub fn answered(&self) -> u64 {
        self.totals.measured.min(u32::MAX.into())
    }

    /// With the streams that have yet to end.
    pub fn begun(&self) -> u64 {
        self.answered().max(self.totals.first_tokens)
    }

    pub fn failed(&self) -> u64 {
        self.totals.failed.min(u32::MAX.into())
    }

    /// Also those that no gateway holds against it.
    pub fn engine_failures(&self) -> u64 {
        self.totals.engine_failures.min(u32::MAX.into())
    }

    /// How long a request holds its slot.
    pub fn usual_slot_time(&self) -> Option<Duration> {
        let Totals { slot_micros, measured, .. } = self.totals.without_flex();
        (measured >= FEWEST_FOR_A_MEAN).then(|| Duration::from_micros(slot_micros / measured))
    }

    pub fn figures(&self) -> TrialFigures {
        let totals = &self.totals;
        let ratio = |sum: f64, count: f64| significant(sum / count).filter(|_| count > 0.0);
        TrialFigures {
            answered: self.answered().cast_signed(),
            failed: self.failed().cast_signed(),
            crashes: self.crashes.into(),
            time_to_first_token_seconds: ratio(totals.first_token_micros as f64 / 1e6, totals.first_tokens as f64),
            on_time_percent: ratio(self.lateness.good * 100.0, self.lateness.total()),
            request_tokens_per_second: ratio(totals.generated_tokens as f64, totals.slot_micros as f64 / 1e6)
                .filter(|_| totals.measured > 0),
        }
    }
}
