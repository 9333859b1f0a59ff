//! What the operator keeps of a model pod.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;
use weir_crds::{ONLY_CALLERS, count_gpus};
use weir_protocol::failure::Failure;
use weir_protocol::settings::{self, Keys, Settings};

use super::adapter_set::AdapterSet;
use super::faults::{self, condition, containers};
use super::group::{GroupPhase, Leader, Member, Role};
use super::names::{
    DELETION_COST_ANNOTATION, ENGINE, FETCH, KEYS_LABEL_PREFIX, LOWEST_DELETION_COST, SETTINGS_ANNOTATION, SIDECAR,
};
use super::pin::Pinning;
use super::revision::{Revision, annotation};
use super::{node, scheduling};

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub labels: Arc<BTreeMap<String, String>>,
    pub revision: Revision,
    /// The id of the settings in its annotation.
    pub settings_id: Option<String>,
    /// Those of its settings, if it takes any.
    pub adapters: Option<Box<AdapterSet>>,
    /// The Secret whose keys it checks, by those settings.
    pub checked_secret: Option<String>,
    /// Of the resource that those settings are for. A new one may take its name while the pod drains.
    pub service_uid: Option<String>,
    pub has_lowest_deletion_cost: bool,
    pub is_deleted: bool,
    pub is_scheduled: bool,
    /// From then on it holds its GPUs.
    pub scheduled_at: Option<Timestamp>,
    pub gpus: u32,
    /// Empty until it is scheduled.
    pub node: String,
    /// It has no node yet, and something is finding it one.
    pub is_promised_node: bool,
    pub tolerates_cordon: bool,
    pub is_ready: bool,
    /// When it last turned ready or unready, or else was created.
    pub readiness_since: Timestamp,
    pub has_restarted: bool,
    pub engine_restarts: u32,
    pub pinning: Option<Pinning>,
    /// These three hold its address while that container runs.
    pub fetch: Option<IpAddr>,
    pub sidecar: Option<IpAddr>,
    pub engine: Option<IpAddr>,
    /// Since when it has been on its node without its volumes or its network.
    pub unprepared_since: Option<Timestamp>,
    /// From its creation until it last turned ready.
    pub ready_after: Option<Duration>,
    /// What the scheduler or the kubelet says is wrong.
    pub fault: Option<Failure>,
    /// If its replica has several pods.
    pub member: Option<Box<Member>>,
}

impl Pod {
    /// `None` for a pod that has ended for good, such as an evicted one.
    pub fn of(pod: &core::Pod) -> Option<Self> {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        if matches!(phase, Some("Failed" | "Succeeded")) {
            return None;
        }
        let metadata = &pod.metadata;
        let settings = annotation(metadata, SETTINGS_ANNOTATION);
        let parsed = settings.and_then(|text| serde_json::from_str::<Settings>(text).ok());
        let unprepared = condition(pod, "PodReadyToStartContainers").filter(|prepared| prepared.status == "False");
        let turned_at = condition(pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let revision = pod.spec.as_ref().map(|spec| Revision::of(metadata, spec)).unwrap_or_default();
        let scheduled = condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "True");
        let engine = pod.spec.as_ref().and_then(|spec| spec.containers.first());
        let mut kept = Self {
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().unwrap_or_default(),
            labels: Arc::new(metadata.labels.clone().unwrap_or_default()),
            settings_id: settings.map(settings::id),
            service_uid: parsed.as_ref().and_then(|settings| settings.service_uid.clone()),
            adapters: AdapterSet::of(pod, parsed.as_ref()),
            checked_secret: checked_secret(&revision, parsed),
            revision,
            has_lowest_deletion_cost: annotation(metadata, DELETION_COST_ANNOTATION) == Some(LOWEST_DELETION_COST),
            is_deleted: metadata.deletion_timestamp.is_some(),
            is_scheduled: holds(pod, "PodScheduled"),
            scheduled_at: scheduled.and_then(|condition| Some(condition.last_transition_time.as_ref()?.0)),
            gpus: engine.and_then(|engine| engine.resources.as_ref()).map_or(0, count_gpus),
            node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default(),
            is_promised_node: scheduling::is_promised_node(pod),
            tolerates_cordon: pod.spec.as_ref().is_some_and(node::tolerates_cordon),
            is_ready: holds(pod, "Ready"),
            readiness_since: turned_at.or(metadata.creation_timestamp.as_ref()).map(|time| time.0).unwrap_or_default(),
            has_restarted: containers(pod).any(|container| container.restart_count > 0),
            engine_restarts: containers(pod)
                .find(|it| it.name == ENGINE)
                .map_or(0, |it| it.restart_count.unsigned_abs()),
            pinning: Pinning::of(pod),
            fetch: address(pod, FETCH),
            sidecar: address(pod, SIDECAR),
            engine: address(pod, ENGINE),
            unprepared_since: unprepared.and_then(|condition| Some(condition.last_transition_time.as_ref()?.0)),
            ready_after: ready_after(pod),
            fault: scheduling::fault(pod).or_else(|| faults::of_containers(pod)),
            member: Member::of(pod).map(Box::new),
        };
        // The scheduler tells of Weir's own gate as of any other.
        if kept.as_leader().is_some_and(|leader| leader.phase == GroupPhase::Gated) {
            kept.fault = None;
        }
        Some(kept)
    }

    pub fn as_leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.member.as_ref()?.role { Some(leader) } else { None }
    }

    /// For a worker.
    pub fn leader_uid(&self) -> Option<&str> {
        if let Role::Worker { leader_uid } = &self.member.as_ref()?.role { Some(leader_uid) } else { None }
    }

    pub fn checks(&self, secret: &str) -> bool {
        self.checked_secret.as_deref() == Some(secret)
    }

    pub fn keys_labels(&self) -> impl Iterator<Item = &str> {
        self.labels.keys().map(String::as_str).filter(|name| name.starts_with(KEYS_LABEL_PREFIX))
    }

    /// There is no room for it. One that the scheduler has yet to look at lacks none.
    pub fn lacks_node(&self) -> bool {
        !self.is_scheduled && self.fault.as_ref().is_some_and(|fault| fault.reason.is_shortage())
    }

    /// For a pod that is not ready.
    pub fn unready_for(&self, time: Timestamp) -> Duration {
        time.duration_since(self.readiness_since).try_into().unwrap_or_default()
    }

    pub fn unprepared_for(&self, time: Timestamp) -> Duration {
        let elapsed = self.unprepared_since.map(|since| time.duration_since(since));
        elapsed.and_then(|elapsed| elapsed.try_into().ok()).unwrap_or_default()
    }
}

pub fn holds(pod: &core::Pod, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

fn address(pod: &core::Pod, container: &str) -> Option<IpAddr> {
    containers(pod).find(|status| status.name == container)?.state.as_ref()?.running.as_ref()?;
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

fn ready_after(pod: &core::Pod) -> Option<Duration> {
    let ready = condition(pod, "Ready")?.last_transition_time.as_ref()?;
    let created = pod.metadata.creation_timestamp.as_ref()?;
    ready.0.duration_since(created.0).try_into().ok()
}

fn checked_secret(revision: &Revision, settings: Option<Settings>) -> Option<String> {
    if !revision.takes_settings {
        return revision.mounted_secret.clone();
    }
    match settings?.keys {
        Keys::Open => None,
        Keys::Callers => Some(ONLY_CALLERS.into()),
        Keys::Mounted => revision.mounted_secret.clone(),
        Keys::Listed { secret, .. } => Some(secret),
    }
}
