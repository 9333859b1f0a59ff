//! What one decision asks for.

use std::net::IpAddr;
use std::sync::Arc;

use weir_crds::{Decision, InferenceServiceStatus};
use weir_protocol::health::Level;

use super::children::Deployment;
use super::pool::GpuClaim;
use super::record::Record;
use super::size::{Sides, Size};
use super::snapshot::Snapshot;

#[derive(Default)]
pub struct Plan {
    pub writes: Writes,
    /// Only when it is worth a write.
    pub status: Option<StatusWrite>,
    /// For autoscalers, Prometheus and the status page.
    pub snapshot: Snapshot,
    /// Requests wait, so the count may have to rise, and the next decision is due sooner.
    pub is_queueing: bool,
    /// `None` if it needs no GPU.
    pub gpus: Option<GpuClaim>,
}

/// They are made in this order. One that fails stops none of the others.
#[derive(Debug, Default)]
pub struct Writes {
    /// The count to write into `spec.replicas`, on leaving `Auto`.
    pub hand_over: Option<u32>,
    pub pods: Vec<PodPatch>,
    pub groups: Vec<GroupWrite>,
    pub children: Option<ChildrenWrite>,
    pub count: Option<CountChange>,
    /// Kubernetes divides a new count in proportion to the pods that there are, and a canary's sides are then put right.
    pub sides: Option<Sides>,
    /// The Deployment that these were decided on.
    pub deployment: Option<Arc<Deployment>>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.hand_over.is_none()
            && self.pods.is_empty()
            && self.groups.is_empty()
            && self.children.is_none()
            && self.count.is_none()
            && self.sides.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct PodPatch {
    pub pod: String,
    /// The text of its new settings.
    pub settings: Option<Arc<str>>,
    pub pin: Option<String>,
    pub add_label: Option<String>,
    pub remove_labels: Vec<String>,
}

impl PodPatch {
    pub fn is_empty(&self) -> bool {
        self.settings.is_none() && self.pin.is_none() && self.add_label.is_none() && self.remove_labels.is_empty()
    }
}

/// A step in the life of a replica of several pods. `pod` is its leader, but for an orphan.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupWrite {
    pub pod: String,
    pub uid: String,
    pub step: GroupStep,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupStep {
    Admit,
    /// From the template of the revision with this hash.
    CreateWorkers {
        count: u32,
        address: IpAddr,
        revision: String,
    },
    Form {
        restarts: u32,
    },
    /// Deletes the leader, and so its workers. The Deployment makes another.
    Replace {
        why: String,
    },
    RemoveOrphan,
    /// Deletes a pod, of a group or not, that has other bytes than its revision's.
    Discard,
}

#[derive(Debug)]
pub struct ChildrenWrite {
    pub children: Children,
    /// Someone waits for it, as after an edit. Otherwise it is a check that can wait.
    pub is_urgent: bool,
}

/// With the resource and the installation, all that the children are built from.
#[derive(Clone, Debug, PartialEq)]
pub struct Children {
    /// Of the resource.
    pub generation: Option<i64>,
    pub record: Record,
    /// If the Service is to select only the pods that check the spec's keys.
    pub keys_label: Option<String>,
    /// `None` if the user has a budget of their own.
    pub budget: Option<Budget>,
    pub has_hpa: bool,
    /// Some replica has several pods, or is about to.
    pub has_groups: bool,
}

/// Which ready pods may be evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Budget {
    /// One, while all the others are ready.
    OneAtATime,
    /// Any, as long as so many stay ready.
    Keep(u32),
    /// None. Evicting a worker would cut the requests of its whole group, so the operator moves groups itself.
    KeepAll,
}

#[derive(Debug)]
pub struct CountChange {
    pub from: Size,
    pub to: Size,
    /// `None` if the count stays.
    pub decision: Option<Decision>,
    /// The pods whose deletion cost is to change first.
    pub deletion_costs: Vec<DeletionCost>,
}

#[derive(Debug)]
pub struct DeletionCost {
    pub pod: String,
    pub is_lowest: bool,
}

#[derive(Debug)]
pub struct StatusWrite {
    pub status: Arc<InferenceServiceStatus>,
    pub is_urgent: bool,
    /// The new level, if it or its reason has changed. That is also told in an Event.
    pub new_level: Option<Level>,
    /// The words of an Event, if a rollout has just replaced older pods.
    pub rolled_out: Option<String>,
}
