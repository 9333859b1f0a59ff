//! All that the policy is told.

use std::time::Duration;

use weir_protocol::report::Totals;

/// One round of reports, from a service's pods and from the gateways.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// Measured from any fixed start.
    pub at: Duration,
    /// Replicas that take requests.
    pub serving: u32,
    pub slots_per_replica: u32,
    pub running: u32,
    /// In the pods' queues and the gateways'.
    pub queued: u32,
    /// What all of them counted since the previous observation.
    pub flow: Totals,
    /// No report is missing.
    pub complete: bool,
    /// A request waits for a pod to check its key.
    pub knocking: bool,
    /// How long a replica takes from creation to ready.
    pub startup: Option<Duration>,
}

impl Observation {
    pub(crate) fn slots(&self) -> f64 {
        self.slots_per_replica.max(1).into()
    }

    pub(crate) fn is_known(&self) -> bool {
        self.complete && self.serving > 0
    }

    pub(crate) fn is_active(&self) -> bool {
        let Totals { arrived, refused, slot_micros, .. } = self.flow;
        self.knocking || self.running > 0 || self.queued > 0 || arrived > 0 || refused > 0 || slot_micros > 0
    }
}
