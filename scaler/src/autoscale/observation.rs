//! All that the autoscaler is told.

use std::time::Duration;

use weir_protocol::report::Totals;

/// The latest reports of a service's pods and of the gateways, added up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// Measured from any fixed start.
    pub at: Duration,
    /// In seconds since 1970. Rhythms go by it, so that they outlast a restart.
    pub clock: u64,
    /// Replicas that take requests.
    pub serving: u32,
    pub slots_per_replica: u32,
    pub running: u32,
    /// Requests in the pods' queues and the gateways'.
    pub queued: u32,
    /// Flex requests that run or wait. They keep one replica awake, and are no other demand.
    pub flex: u32,
    /// What all of them counted since the previous observation.
    pub flow: Totals,
    /// No report is missing.
    pub complete: bool,
    /// A request waits for a pod to check its key. It wakes one replica, and is no other demand.
    pub has_unverified_requests: bool,
    /// No replica serves and none is on its way: each has failed, or none can be created.
    pub is_stuck: bool,
    /// How long a replica takes from creation to ready.
    pub startup: Option<Duration>,
}

impl Observation {
    pub(super) fn slots(&self) -> f64 {
        self.slots_per_replica.max(1).into()
    }

    /// Whether the figures show the whole load on replicas that serve.
    pub(super) fn is_load_known(&self) -> bool {
        self.complete && self.serving > 0
    }

    /// Whether there is any sign of a request that is not flex.
    pub(super) fn has_requests(&self) -> bool {
        let is_in_flight = self.has_unverified_requests || self.running > 0 || self.queued > 0;
        let has_run = self.flow.slot_micros > self.flow.flex_slot_micros;
        is_in_flight || self.flow.arrived > 0 || self.flow.refused > 0 || has_run
    }

    pub(super) fn is_active(&self) -> bool {
        self.has_requests() || self.flex > 0 || self.flow.flex_slot_micros > 0
    }

    /// Whether this moment counts toward the idle timeout. It does not while a report is missing, or while the first
    /// replica is still loading.
    pub(super) fn is_idle(&self) -> bool {
        !self.is_active() && self.complete && (self.serving > 0 || self.is_stuck)
    }
}
