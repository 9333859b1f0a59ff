//! One service in a model of the cluster, with two operators. The API server here can fail any kind of write.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::Selector;
use serde_json::{Value, json};
use weir_crds::{InferenceServiceStatus, PROMOTE_ANNOTATION};
use weir_protocol::download::Download;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::queues::QueueReport;

use super::pods::{FakePod, FakePods};
use crate::build;
use crate::decide::service::{Memory, decide};
use crate::model::children::{Child, Deployment, Hpa, Service, Versions};
use crate::model::installation::Installation;
use crate::model::names::{
    DELETION_COST_ANNOTATION, KEYS_ENFORCED, LOWEST_DELETION_COST, PIN_ANNOTATION, RECORD_ANNOTATION,
    RESTART_ANNOTATION, SETTINGS_ANNOTATION, SETTINGS_VOLUME, SIDES_ANNOTATION, SUCCESSORS_ANNOTATION,
};
use crate::model::observed::{Objects, Observed, Readings, SecretKeys};
use crate::model::outcomes::{Applied, Outcome, Outcomes, WrittenStatus};
use crate::model::plan::{Budget, Children, CountChange, Plan, PodPatch, StatusWrite};
use crate::model::pool::{GpuClaim, Share};
use crate::model::replica::FromEvents;
use crate::model::resource::Resource;
use crate::model::size::Sides;
use crate::model::snapshot::Snapshot;

/// What Kubernetes allows all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    HandOver,
    Pods,
    /// Patches of pods that hold nothing but pins.
    Pins,
    Children,
    Count,
    Status,
    ReadSecret,
}

#[derive(Default)]
struct Operator {
    memory: Option<Memory>,
    outcomes: Outcomes,
    snapshot: Snapshot,
}

pub struct World {
    pub second: u64,
    pub installation: Installation,
    /// The resource.
    pub object: Value,
    pub deployment: Option<apps::Deployment>,
    pub pods: FakePods,
    /// What a cache that is up to date holds.
    pub objects: Objects,
    /// What it held in earlier seconds, the latest first.
    earlier: VecDeque<Objects>,
    operators: [Operator; 2],
    /// The calls that have been made, and the Events.
    pub calls: Vec<Call>,
    pub events: Vec<String>,
    pub budget: Option<Budget>,
    /// What the leader has last told its pool.
    pub claim: Option<GpuClaim>,
    // The rest is for tests to set.
    pub leader: Option<usize>,
    /// These get a 500.
    pub failing: Vec<Call>,
    /// While this holds, writes other than that of status do not end.
    pub writes_hang: bool,
    pub cache_lag: usize,
    /// Requests in flight. Those that find no slot wait at the gateway.
    pub clients: u32,
    /// Every pod fails every request.
    pub is_outage: bool,
    pub gpus: usize,
    /// An autoscaler takes up every pod that has no node.
    pub is_node_ordered: bool,
    pub secrets: Vec<&'static str>,
    pub user_budgets: Vec<Selector>,
    pub silent_pods: usize,
    /// The size that pods give for their download, until they are ready.
    pub model_bytes: Option<u64>,
    pub share: Share,
    pub gpu_holders: Option<Arc<str>>,
}

impl World {
    /// `fields` are merged into the smallest spec.
    pub fn new(fields: Value) -> Self {
        let metadata =
            json!({"name": "chat", "namespace": "team", "uid": "u", "generation": 0, "resourceVersion": "0"});
        let spec = json!({"model": {"source": "hf://o/r/m.gguf"}, "engine": {"image": "first"}});
        let mut world = Self {
            second: 0,
            installation: crate::testing::installation(),
            object: json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": -1}}),
            deployment: None,
            pods: FakePods::default(),
            objects: Objects::default(),
            earlier: VecDeque::new(),
            operators: Default::default(),
            calls: Vec::new(),
            events: Vec::new(),
            budget: None,
            claim: None,
            leader: Some(0),
            failing: Vec::new(),
            writes_hang: false,
            cache_lag: 0,
            clients: 0,
            is_outage: false,
            gpus: 100,
            is_node_ordered: false,
            secrets: vec!["keys", "other-keys"],
            user_budgets: Vec::new(),
            silent_pods: 0,
            model_bytes: None,
            share: Share::NoPool,
            gpu_holders: None,
        };
        world.edit(fields);
        world
    }

    pub fn serving(fields: Value) -> Self {
        let mut world = Self::new(fields);
        world.run(20);
        assert_eq!(world.shown(), "OK Serving");
        world
    }

    /// A merge patch of the spec.
    pub fn edit(&mut self, fields: Value) {
        merge(&mut self.object["spec"], fields);
        self.object["metadata"]["generation"] = (self.generation() + 1).into();
        self.store_resource();
    }

    /// As `kubectl weir rollout promote` does.
    pub fn promote(&mut self) {
        self.object["metadata"]["annotations"][PROMOTE_ANNOTATION] = self.generation().to_string().into();
        self.store_resource();
    }

    pub fn patch_status(&mut self, fields: Value) {
        merge(&mut self.object["status"], fields);
        self.store_resource();
    }

    pub fn rollout_restart(&mut self) {
        let Some(mut deployment) = self.deployment.clone() else { return };
        template_annotations(&mut deployment).insert(RESTART_ANNOTATION.into(), self.time().to_string());
        self.store_deployment(deployment);
    }

    /// Evicts the oldest pod, if the budget allows it.
    pub fn try_eviction(&mut self) {
        let must_stay = match self.budget.unwrap() {
            Budget::OneAtATime => self.objects.deployment.as_ref().unwrap().size.total() - 1,
            Budget::Keep(pods) => pods,
            Budget::KeepAll => u32::MAX,
        };
        if self.endpoints().count() > must_stay as usize {
            self.pods.evict_first(self.time());
        }
    }

    /// Both operators start afresh.
    pub fn restart_operators(&mut self) {
        self.operators = Default::default();
    }

    /// Gives it the Deployment that the first release made: its pods take no settings, and its record holds the spec.
    pub fn from_first_release(fields: Value) -> Self {
        let mut world = Self::serving(fields);
        let mut deployment = world.deployment.clone().unwrap();
        let annotations = template_annotations(&mut deployment);
        annotations.remove(SETTINGS_ANNOTATION);
        annotations.insert("serving.weir.dev/revision".into(), "released".into());
        let template = &mut deployment.spec.as_mut().unwrap().template;
        template.spec.as_mut().unwrap().volumes.as_mut().unwrap().retain(|volume| volume.name != SETTINGS_VOLUME);
        let record = json!({
            "spec": world.resource().spec.as_ref().unwrap(), "restartedAt": null, "template": template,
            "isProven": true, "fallback": null, "servedBefore": null, "failure": null,
        });
        deployment.annotations_mut().insert(RECORD_ANNOTATION.into(), record.to_string());
        world.store_deployment(deployment);
        world.leader = None;
        world.run(30);
        world.restart_operators();
        world.leader = Some(0);
        world
    }

    pub fn resource(&self) -> Arc<Resource> {
        self.objects.resource.clone().unwrap()
    }

    pub fn generation(&self) -> i64 {
        self.object["metadata"]["generation"].as_i64().unwrap()
    }

    pub fn status(&self) -> Arc<InferenceServiceStatus> {
        self.resource().status.clone()
    }

    /// The level and the reason.
    pub fn shown(&self) -> String {
        let word = |field: &str| self.object["status"][field].as_str().unwrap_or("none");
        format!("{} {}", word("health"), word("reason"))
    }

    /// Its reason, or "absent".
    pub fn condition(&self, kind: &str) -> String {
        self.status().condition(kind).map_or("absent".into(), |condition| condition.reason.clone())
    }

    /// Each revision's state and ready pods.
    pub fn revisions(&self) -> Vec<String> {
        self.status().revisions.iter().map(|it| format!("{:?} {}", it.state.unwrap(), it.ready_replicas)).collect()
    }

    pub fn count(&self) -> u32 {
        self.objects.deployment.as_ref().unwrap().size.count
    }

    pub fn snapshot(&self, operator: usize) -> &Snapshot {
        &self.operators[operator].snapshot
    }

    /// The pods that the Service sends requests to.
    pub fn endpoints(&self) -> impl Iterator<Item = &FakePod> {
        let label = self.objects.service.as_ref().and_then(|service| service.keys_label.as_ref());
        self.pods
            .all
            .iter()
            .filter(move |pod| pod.is_ready() && label.is_none_or(|label| pod.kept.labels.contains_key(label)))
    }

    /// Those of the endpoints.
    pub fn images(&self) -> Vec<&str> {
        self.endpoints().map(FakePod::image).collect()
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_second(1_900_000_000 + self.second.cast_signed()).unwrap()
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_checking(seconds, |_| {});
    }

    /// Calls `check` after each second.
    pub fn run_checking(&mut self, seconds: u64, mut check: impl FnMut(&Self)) {
        for _ in 0..seconds {
            self.tick();
            check(self);
        }
    }

    pub fn run_until(&mut self, passes: impl Fn(&Self) -> bool) {
        for _ in 0..300 {
            self.tick();
            if passes(self) {
                return;
            }
        }
        panic!("still {:#}", self.object["status"]);
    }

    fn tick(&mut self) {
        let waiting = self.serve();
        self.second += 1;
        let time = self.time();
        self.pods.tick(self.deployment.as_ref(), self.gpus, time);
        self.objects.pods = self.pods.all.iter().map(|pod| (pod.kept.name.clone(), pod.kept.clone())).collect();
        self.earlier.push_front(self.objects.clone());
        self.earlier.truncate(self.cache_lag + 1);
        let cached = self.earlier.back().unwrap().clone();
        for index in 0..self.operators.len() {
            self.pass(index, &cached, waiting);
        }
    }

    /// Returns how many requests find no slot. The first pods are filled first, but a trial gives each its part.
    fn serve(&mut self) -> u32 {
        let mut waiting = self.clients;
        let endpoints: Vec<_> = self.endpoints().map(|pod| pod.kept.name.clone()).collect();
        let part =
            if self.status().trial.is_some() { waiting.div_ceil(endpoints.len().max(1) as u32) } else { waiting };
        for pod in &mut self.pods.all {
            let room = if endpoints.contains(&pod.kept.name) { part.min(pod.kept.revision.slots.unwrap()) } else { 0 };
            pod.serve(Duration::from_secs(self.second), waiting.min(room), self.is_outage);
            waiting -= waiting.min(room);
        }
        waiting
    }

    fn pass(&mut self, index: usize, cached: &Objects, queued: u32) {
        let resource = cached.resource.clone().unwrap();
        let readings = self.readings(&resource, cached, queued);
        let time = self.time();
        let operator = &mut self.operators[index];
        let observed = Observed {
            now: Duration::from_secs(self.second),
            time,
            is_leader: self.leader == Some(index),
            installation: &self.installation,
            resource: &resource,
            objects: cached,
            readings,
            outcomes: std::mem::take(&mut operator.outcomes),
            is_writing: self.writes_hang,
        };
        let mut plan = decide(operator.memory.get_or_insert_with(|| Memory::new(&resource)), &observed);
        operator.snapshot = std::mem::take(&mut plan.snapshot);
        if observed.is_leader {
            self.claim = plan.gpus.take();
            self.operators[index].outcomes = self.act(&resource, plan);
        }
    }

    fn readings(&self, resource: &Resource, cached: &Objects, queued: u32) -> Readings {
        let mut readings = Readings {
            nodes: self.pods.nodes.clone().into(),
            share: self.share.clone(),
            gpu_holders: self.gpu_holders.clone(),
            ..Readings::default()
        };
        let events = FromEvents { is_node_ordered: self.is_node_ordered, ..FromEvents::default() };
        readings.events = cached.pods.keys().map(|pod| (pod.clone(), events.clone())).collect();
        for (index, kept) in cached.pods.values().filter(|pod| pod.sidecar.is_some()).enumerate() {
            let pod = self.pods.all.iter().find(|pod| pod.kept.name == kept.name).filter(|_| index >= self.silent_pods);
            readings.reports.insert(kept.name.clone(), pod.map(|pod| Arc::new(pod.report(&self.secrets))));
        }
        if self.model_bytes.is_some() {
            let download = Download { total_bytes: self.model_bytes, ..Download::default() };
            let starting = cached.pods.values().filter(|pod| !pod.is_ready);
            readings.downloads = starting.map(|pod| (pod.name.clone(), download)).collect();
        }
        readings.gateways.by_boot_id.insert("gateway".into(), QueueReport { queued, ..QueueReport::default() });
        readings.user_budgets = Arc::new(self.user_budgets.iter().map(|it| (it.to_string(), it.clone())).collect());
        let secret = resource.spec.as_ref().ok().and_then(|spec| spec.api_key_secret.as_deref());
        let is_unmounted = |secret: &&str| cached.pods.values().any(|pod| !pod.revision.mounts(secret));
        readings.secret = secret.filter(is_unmounted).map(|secret| match self.failing.contains(&Call::ReadSecret) {
            true => SecretKeys::Unreadable(Failure::new(Reason::KeysNotEnforced, "Cannot read apiKeySecret: 500")),
            false => {
                SecretKeys::Digests(self.secrets.iter().filter(|it| **it == secret).map(|it| it.to_string()).collect())
            }
        });
        readings
    }

    fn act(&mut self, resource: &Resource, plan: Plan) -> Outcomes {
        let Plan { writes, status, .. } = plan;
        let mut deployment = writes.deployment.clone();
        let mut outcomes = Outcomes::default();
        if let Some(replicas) = writes.hand_over {
            outcomes.hand_over = Some(self.call(Call::HandOver, |world| {
                (resource.version == world.resource().version).then(|| world.edit(json!({"replicas": replicas})))
            }));
        }
        if !writes.pods.is_empty() {
            let call = if writes.pods.iter().all(|patch| patch.pin.is_some()) { Call::Pins } else { Call::Pods };
            outcomes.pods = Some(self.call(call, |world| {
                writes.pods.iter().for_each(|patch| world.patch_pod(patch));
                Some(())
            }));
        }
        if let Some(write) = writes.children {
            outcomes.children =
                Some(self.call(Call::Children, |world| world.apply(resource, write.children, &mut deployment)));
        }
        if let Some(change) = writes.count {
            outcomes.count =
                Some(self.call(Call::Count, |world| world.scale(&change, &mut deployment).map(|()| change.decision)));
        }
        if let Some((sides, deployment)) = writes.sides.zip(self.deployment.as_ref()) {
            self.pods.set_sides(sides, deployment, self.time());
        }
        outcomes.deployment = deployment.filter(|latest| writes.deployment.as_ref() != Some(latest));
        outcomes.status =
            status.map(|write| self.call(Call::Status, |world| Some(world.write_status(resource, write))));
        outcomes
    }

    /// `write` returns `None` for a conflict.
    fn call<T>(&mut self, call: Call, write: impl FnOnce(&mut Self) -> Option<T>) -> Outcome<T> {
        self.calls.push(call);
        if self.failing.contains(&call) {
            return Outcome::Failed(Failure::new(Reason::ApplyFailed, format!("Cannot write the {call:?}: 500")));
        }
        write(self).map_or(Outcome::Deferred, Outcome::Done)
    }

    fn patch_pod(&mut self, patch: &PodPatch) {
        let Some(pod) = self.pods.all.iter_mut().find(|pod| pod.kept.name == patch.pod) else { return };
        if let Some(settings) = &patch.settings {
            pod.object.annotations_mut().insert(SETTINGS_ANNOTATION.into(), settings.to_string());
        }
        pod.object.annotations_mut().extend(patch.pin.clone().map(|pin| (PIN_ANNOTATION.into(), pin)));
        pod.object.labels_mut().retain(|name, _| !patch.remove_labels.contains(name));
        if let Some(label) = &patch.add_label {
            pod.object.labels_mut().insert(label.clone(), KEYS_ENFORCED.into());
        }
        pod.note_change();
    }

    fn apply(
        &mut self,
        resource: &Resource,
        children: Children,
        seen: &mut Option<Arc<Deployment>>,
    ) -> Option<Applied> {
        let is_current = Deployment::have_same_rollout(seen.as_deref(), self.objects.deployment.as_deref());
        seen.clone_from(&self.objects.deployment);
        if !is_current {
            return None;
        }
        let spec = resource.spec.as_ref().unwrap();
        let live = self.deployment.as_ref();
        let mut wanted =
            build::deployment::deployment(resource, spec, &self.installation.pods, &children.record, live)?;
        assert!(wanted.annotations()[RECORD_ANNOTATION].len() < MAX_ANNOTATION_BYTES);
        // An apply leaves the fields of other managers.
        wanted.spec.as_mut().unwrap().replicas = Some(seen.as_ref().map_or(1, |seen| seen.size.total().cast_signed()));
        for name in [SUCCESSORS_ANNOTATION, SIDES_ANNOTATION] {
            wanted
                .annotations_mut()
                .extend(live.and_then(|live| Some((name.into(), live.annotations().get(name)?.clone()))));
        }
        if let Some(time) = seen.as_ref().and_then(|seen| seen.restarted_at.clone()) {
            template_annotations(&mut wanted).entry(RESTART_ANNOTATION.into()).or_insert(time);
        }
        self.store_deployment(wanted);
        seen.clone_from(&self.objects.deployment);

        let mut service = build::service::service(resource, children.keys_label.as_deref());
        service.metadata.resource_version = children.keys_label.clone();
        self.objects.service = Some(Service::of(&service));
        self.objects.hpa =
            build::hpa::hpa(resource, spec).filter(|_| children.has_hpa).map(|hpa| Arc::new(Hpa::of(&hpa)));
        self.budget = children.budget;
        self.objects.budget = self.budget.map(|_| Child::of(&service.metadata));
        let versions = Versions {
            deployment: seen.as_ref().map(|it| it.child.version),
            service: self.objects.service.as_ref().map(|it| it.child.version),
            hpa: self.objects.hpa.as_ref().map(|it| it.child.version),
            budget: self.objects.budget.as_ref().map(|it| it.version),
            policy: None,
        };
        Some(Applied { children, versions })
    }

    fn scale(&mut self, change: &CountChange, seen: &mut Option<Arc<Deployment>>) -> Option<()> {
        let before = seen.clone().filter(|it| it.size == change.from)?;
        if before.resource_version != self.objects.deployment.as_ref()?.resource_version {
            return None;
        }
        for cost in &change.deletion_costs {
            if let Some(pod) = self.pods.all.iter_mut().find(|pod| pod.kept.name == cost.pod) {
                let value = if cost.is_lowest { LOWEST_DELETION_COST } else { "0" };
                pod.object.annotations_mut().insert(DELETION_COST_ANNOTATION.into(), value.into());
                pod.note_change();
            }
        }
        let mut deployment = json!(self.deployment);
        deployment["spec"]["replicas"] = change.to.total().into();
        deployment["metadata"]["annotations"][SUCCESSORS_ANNOTATION] = change.to.successors.to_string().into();
        merge(
            &mut deployment["metadata"]["annotations"],
            json!({SIDES_ANNOTATION: change.to.sides.map(Sides::annotation)}),
        );
        deployment["spec"]["strategy"]["rollingUpdate"] = json!(change.to.rolling_update(before.record.as_ref()));
        self.store_deployment(serde_json::from_value(deployment).unwrap());
        seen.clone_from(&self.objects.deployment);
        self.events.extend(change.decision.iter().map(|it| format!("From {} to {}", it.from, it.to)));
        Some(())
    }

    fn write_status(&mut self, seen: &Resource, write: StatusWrite) -> WrittenStatus {
        self.object["status"] = json!(*write.status);
        self.store_resource();
        if write.new_level.is_some() {
            self.events.push(self.shown());
        }
        WrittenStatus {
            status: write.status,
            version: self.resource().version.clone(),
            superseded_version: Some(seen.version.clone()),
        }
    }

    fn store_resource(&mut self) {
        let version = &mut self.object["metadata"]["resourceVersion"];
        *version = (version.as_str().unwrap().parse::<u64>().unwrap() + 1).to_string().into();
        self.objects.resource = Some(Arc::new(Resource::of(serde_json::from_value(self.object.clone()).unwrap())));
    }

    pub fn store_deployment(&mut self, mut deployment: apps::Deployment) {
        let stored = self.deployment.as_ref();
        if stored.is_some_and(|it| it.spec == deployment.spec && it.annotations() == deployment.annotations()) {
            return;
        }
        let generation = stored.map_or(0, |it| it.metadata.generation.unwrap()) + 1;
        deployment.metadata.uid = Some("d".into());
        deployment.metadata.generation = Some(generation);
        deployment.metadata.resource_version = Some(generation.to_string());
        self.objects.deployment = Some(Arc::new(Deployment::of(&deployment)));
        self.deployment = Some(deployment);
    }
}

fn template_annotations(deployment: &mut apps::Deployment) -> &mut std::collections::BTreeMap<String, String> {
    deployment.spec.as_mut().unwrap().template.metadata.as_mut().unwrap().annotations.as_mut().unwrap()
}

fn merge(base: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *base = patch };
    for (name, value) in fields {
        match (value, base.as_object_mut()) {
            (Value::Null, Some(object)) => drop(object.remove(&name)),
            (value, _) => merge(&mut base[name], value),
        }
    }
}
