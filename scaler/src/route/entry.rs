//! What the dispatcher remembers of one request.

use std::time::Duration;

use super::fairness::Charge;
use super::handicap::{self, Overload};
use super::request::{Request, RequestId};
use super::split::Side;

/// A flex request keeps its place through so many lost runs. Its prompt may be too long for any gap.
const LOST_RUNS_IN_PLACE: u8 = 2;

/// A request that waits or runs.
pub struct Entry<Address> {
    pub request: Request,
    pub arrived: Duration,
    /// An estimate, from when it arrived.
    prefill_seconds: f64,
    /// For its size and its lateness. That for its priority is in the request.
    pub handicap: Duration,
    pub is_late: bool,
    lost_runs: u8,
    pub busy_refusals: u8,
    /// `None` while it waits.
    pub running: Option<Visit<Address>>,
    /// The slots that it takes while it runs.
    pub slots: u32,
    /// From its offer until it is settled.
    pub charge: Option<Charge>,
    pub has_first_token: bool,
    /// Present if it is a retry.
    pub failed: Option<Visit<Address>>,
    /// That failure was a 4xx from a pod on trial.
    pub was_rejected: bool,
    /// The pods that have lately lacked its adapter.
    pub lacking: Vec<Visit<Address>>,
}

/// A pod, and when a request went there or failed there.
#[derive(Clone, Copy)]
pub struct Visit<Address> {
    pub pod: Address,
    pub side: Side,
    pub at: Duration,
}

/// What one caller's requests are sorted by. The least is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueKey {
    /// The time of arrival, plus handicaps.
    effective_arrival: Duration,
    pub id: RequestId,
}

impl<Address> Entry<Address> {
    pub fn new(request: Request, arrived: Duration, seconds_per_byte: f64) -> Self {
        let prefill_seconds = f64::from(request.bytes) * seconds_per_byte;
        Self {
            prefill_seconds,
            lost_runs: 0,
            handicap: if request.is_flex { Duration::ZERO } else { handicap::for_size(prefill_seconds) },
            request,
            arrived,
            is_late: false,
            busy_refusals: 0,
            running: None,
            slots: 0,
            charge: None,
            has_first_token: false,
            failed: None,
            was_rejected: false,
            lacking: Vec::new(),
        }
    }

    /// Whether it may leave free pods to the requests behind it.
    pub fn avoids_some_pod(&self) -> bool {
        self.failed.is_some() || !self.lacking.is_empty()
    }

    /// Whether it is late, and stands behind a request that comes now. Among Callers, only their turns count.
    pub fn gives_way(&self, now: Duration) -> bool {
        self.is_late && now < self.arrived + self.handicap && !self.request.share.has_caller()
    }

    /// Changes its [key](Self::queue_key), so it must be out of the queue.
    pub fn turn_late(&mut self, overload: Overload) {
        self.is_late = true;
        self.handicap = handicap::for_lateness(self.prefill_seconds, overload, self.request.handicap.is_zero());
    }

    /// For a flex request that has had to make way. This too may change its key.
    pub fn note_lost_run(&mut self, now: Duration) {
        self.lost_runs = self.lost_runs.saturating_add(1);
        if self.lost_runs > LOST_RUNS_IN_PLACE {
            self.handicap = now.saturating_sub(self.arrived);
        }
    }

    pub fn queue_key(&self, id: RequestId) -> QueueKey {
        QueueKey { effective_arrival: self.arrived + self.request.handicap + self.handicap, id }
    }
}
