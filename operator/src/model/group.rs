//! A pod's part in a replica of several pods. The Deployment makes each group's leader, and the operator its workers.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use weir_crds::SERVICE_LABEL;
use weir_protocol::failure::Failure;

use super::faults::{condition, containers, of_container};
use super::names::{ENGINE, GROUP_GATE, NODES_ANNOTATION, WORKERS_SUFFIX};
use super::revision::annotation;

const MOST_NODES: u32 = 32;

#[derive(Clone, Debug)]
pub struct Member {
    pub role: Role,
    /// While it runs.
    pub engine_started_at: Timestamp,
    /// Why its engine last ended, even if it runs again.
    pub last_crash: Option<Failure>,
}

#[derive(Clone, Debug)]
pub enum Role {
    Leader(Leader),
    Worker { leader_uid: String },
}

#[derive(Clone, Debug)]
pub struct Leader {
    /// How many it should have.
    pub workers: u32,
    pub phase: GroupPhase,
    pub address: Option<IpAddr>,
    pub is_engine_ready: bool,
}

/// It only moves down this list. A group that breaks is replaced whole, since an engine's ranks cannot join again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPhase {
    /// The leader may not take a node yet.
    Gated,
    /// It may, and its workers follow once it has an address.
    Admitted,
    Created {
        at: Timestamp,
    },
    /// Every member has run at once, after so many restarts of their engines.
    Formed {
        restarts: u32,
    },
}

impl Member {
    /// `None` for a pod that is a replica by itself.
    pub fn of(pod: &Pod) -> Option<Self> {
        let nodes: u32 = annotation(&pod.metadata, NODES_ANNOTATION)?.parse().ok()?;
        let engine = containers(pod).find(|container| container.name == ENGINE);
        let role = if pod.labels().get(SERVICE_LABEL)?.ends_with(WORKERS_SUFFIX) {
            Role::Worker {
                leader_uid: pod.owner_references().first().map(|owner| owner.uid.clone()).unwrap_or_default(),
            }
        } else {
            Role::Leader(Leader {
                workers: nodes.clamp(1, MOST_NODES) - 1,
                phase: phase(pod),
                address: pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok()),
                is_engine_ready: engine.is_some_and(|engine| engine.ready),
            })
        };
        let started = engine.and_then(|engine| engine.state.as_ref()?.running.as_ref()?.started_at.as_ref());
        let engine_started_at = started.map(|time| time.0).unwrap_or_default();
        Some(Self { role, engine_started_at, last_crash: engine.and_then(of_container) })
    }
}

fn phase(leader: &Pod) -> GroupPhase {
    let mut gates = leader.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
    if gates.any(|gate| gate.name == GROUP_GATE) {
        return GroupPhase::Gated;
    }
    match condition(leader, GROUP_GATE) {
        None => GroupPhase::Admitted,
        Some(formed) if formed.status == "True" => {
            let restarts = formed.message.as_ref().and_then(|message| message.split(' ').next()?.parse().ok());
            GroupPhase::Formed { restarts: restarts.unwrap_or(0) }
        }
        Some(created) => {
            GroupPhase::Created { at: created.last_transition_time.as_ref().map(|time| time.0).unwrap_or_default() }
        }
    }
}
