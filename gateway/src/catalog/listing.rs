//! What discovery tells the catalog about a service.

use std::net::SocketAddr;
use std::time::Duration;

use weir_crds::{Queue, Target};
use weir_protocol::health::Reason;
use weir_protocol::priority::Priority;
use weir_scaler::route::{Rules, Split};

/// All that is known of a service without asking its pods.
#[derive(Clone, Debug)]
pub struct Settings {
    pub queue: QueueSettings,
    pub access: Access,
    /// The slots of every pod. Without it, each pod is asked for its own.
    pub slots: Option<u32>,
    /// Why no new pod can start, if waiting will not mend it.
    pub final_fault: Option<Reason>,
    /// No pod is on its way: each has failed, or waits for a node.
    pub is_stuck: bool,
    /// It needs more replicas than it can have.
    pub is_held_back: bool,
    /// A services file gives none.
    pub uid: Option<String>,
    /// What proves to its sidecars that an offer is a gateway's.
    pub token: Option<String>,
    pub rollout: Option<Rollout>,
    /// `None` if it takes none.
    pub adapters: Option<Vec<Adapter>>,
}

/// A new revision that is being judged, or has been rolled back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    pub revision: RevisionId,
    pub split: Split,
    /// No old pod is ready, and one is starting.
    pub awaits_old_side: bool,
}

/// The hash that a revision's name starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RevisionId(u64);

impl RevisionId {
    pub fn parse(name: &str) -> Option<Self> {
        u64::from_str_radix(name.split('-').next()?, 16).ok().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adapter {
    pub name: String,
    /// On every pod, so waiting for one would be in vain.
    pub has_failed: bool,
}

/// The limits and the order of a service's queue.
#[derive(Clone, Copy, Debug)]
pub struct QueueSettings {
    pub rules: Rules,
    pub max_wait: Duration,
    pub max_priority: Priority,
}

/// Whether a service needs a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Open,
    Callers,
    /// For Callers, and for the keys of a Secret. A services file names none.
    Keyed {
        secret: Option<String>,
    },
}

/// A ready pod, as discovery lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The sidecar's inference address.
    pub address: SocketAddr,
    /// Tells a new pod from an earlier one that had the same address.
    pub uid: Option<String>,
}

impl Settings {
    pub fn new(queue: &Queue, target: &Target, access: Access, slots: Option<u32>) -> Self {
        let rules = Rules { max_queue: queue.max_length, target: target.time_to_first_token.get() };
        let queue = QueueSettings { rules, max_wait: queue.max_wait.get(), max_priority: queue.max_priority };
        Self {
            queue,
            access,
            slots,
            final_fault: None,
            is_stuck: false,
            is_held_back: false,
            uid: None,
            token: None,
            rollout: None,
            adapters: None,
        }
    }

    pub fn needs_key(&self) -> bool {
        self.access != Access::Open
    }
}
