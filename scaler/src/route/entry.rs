//! What the dispatcher remembers of one request.

use std::time::Duration;

use super::fairness::Charge;
use super::request::{Request, RequestId};
use super::split::Side;

/// A request that is already late gives way to those that come within this time after it, and to no others.
pub const LATE_HANDICAP: Duration = Duration::from_secs(30);

/// A request that waits or runs.
pub struct Entry<Address> {
    pub request: Request,
    pub arrived: Duration,
    pub is_late: bool,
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
    pub fn new(request: Request, arrived: Duration) -> Self {
        Self {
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

    pub fn queue_key(&self, id: RequestId) -> QueueKey {
        let for_lateness = if self.is_late { LATE_HANDICAP } else { Duration::ZERO };
        QueueKey { effective_arrival: self.arrived + self.request.handicap + for_lateness, id }
    }
}
