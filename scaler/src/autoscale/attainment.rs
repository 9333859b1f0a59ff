//! How many requests are on time, and the headroom that this calls for.

use std::collections::VecDeque;
use std::time::Duration;

use super::observation::Observation;
use super::policy::Target;
use crate::speed::fading::Fading;

const WINDOW: Duration = Duration::from_secs(60);
/// One or two late requests are chance, however few the others.
const FEWEST_LATE_TO_MISS: f64 = 2.5;
/// Headroom settles where this share of the allowed misses is used.
const AIM: f64 = 0.8;
/// Missing one whole allowance more than the aim adds a standard deviation of headroom in this many seconds.
const TRIM_SECONDS: f64 = 5000.0;
const MOST_TRIM: f64 = 3.0;
/// One observation counts for at most this many seconds of the allowance. Bursty traffic has its misses in a few.
const WORST_COUNTED: f64 = 400.0;
/// In requests a second. Of rarer requests, each weighs no more than it would at this rate.
const LEAST_RATE: f64 = 0.1;
/// The rate of requests fades by a factor of e over this many seconds.
const RATE_MEMORY: f64 = 900.0;

/// A number of requests, and how many of them were late or refused.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    requests: f64,
    late: f64,
}

/// The tally of one observation.
#[derive(Clone, Copy, Debug)]
struct TimedTally {
    at: Duration,
    tally: Tally,
}

/// A service's recent record against its target.
#[derive(Clone, Debug, Default)]
pub struct Attainment {
    /// The last [`WINDOW`], oldest first.
    recent: VecDeque<TimedTally>,
    requests_per_second: Fading,
    /// What experience has added to the first guess at the headroom.
    trim: f64,
}

/// Whether the count could have been other than it was. If not, lateness says nothing about the headroom.
#[derive(Clone, Copy)]
pub struct Leeway {
    pub to_rise: bool,
    pub to_fall: bool,
}

impl Attainment {
    pub fn restore(trim: f64) -> Self {
        Self { trim: trim.clamp(-MOST_TRIM, MOST_TRIM), ..Self::default() }
    }

    pub fn observe(&mut self, observation: &Observation, seconds: f64, target: Target, leeway: Leeway) {
        let at = observation.at;
        let flow = &observation.flow;
        let refused = flow.refused as f64;
        let requests = flow.delays.count() + refused;
        let late = flow.delays.above(target.first_token) + refused;
        while self.recent.pop_front_if(|oldest| oldest.at + WINDOW <= at).is_some() {}
        if self.recent.is_empty() {
            self.recent.shrink_to_fit();
        }
        self.requests_per_second.add_events(requests, seconds, RATE_MEMORY);
        if requests == 0.0 {
            return;
        }
        self.recent.push_back(TimedTally { at, tally: Tally { requests, late } });
        let allowed = target.allowed_misses();
        let error = (late / allowed - AIM * requests) / self.requests_per_second.or_zero().max(LEAST_RATE);
        let change = error.clamp(-WORST_COUNTED, WORST_COUNTED) / TRIM_SECONDS;
        let has_effect = if change > 0.0 { leeway.to_rise } else { leeway.to_fall && self.headroom(target) > 0.0 };
        if has_effect {
            self.trim = (self.trim + change).clamp(-MOST_TRIM, MOST_TRIM);
        }
    }

    pub fn trim(&self) -> f64 {
        self.trim
    }

    /// The headroom to plan with, in standard deviations of the work.
    pub fn headroom(&self, target: Target) -> f64 {
        // That is for 95%, and each further nine adds more.
        let first_guess = 0.8 + 0.5 * (0.05 / target.allowed_misses()).ln();
        (first_guess + self.trim).max(0.0)
    }

    /// The share of the last minute's requests that were on time.
    pub fn recent(&self) -> Option<f64> {
        let Tally { requests, late } = self.total();
        (requests > 0.0).then(|| (1.0 - late / requests).max(0.0))
    }

    pub fn is_missed(&self, target: Target) -> bool {
        let Tally { requests, late } = self.total();
        late > (requests * target.allowed_misses()).max(FEWEST_LATE_TO_MISS)
    }

    fn total(&self) -> Tally {
        let mut total = Tally::default();
        for TimedTally { tally, .. } in &self.recent {
            total.requests += tally.requests;
            total.late += tally.late;
        }
        total
    }
}
