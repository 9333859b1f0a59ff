//! A model of a Deployment's pods: its controller, the scheduler, the kubelet and the sidecar.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use weir_protocol::adapters::{Adapter, AdapterReport, AdapterState};
use weir_protocol::download::PIN_PREFIX;
use weir_protocol::health::{Level, Reason, Thresholds, Verdict};
use weir_protocol::report::{LoadReport, Totals};
use weir_protocol::settings::{self, Keys, Settings};
use weir_scaler::{Finish, Meter};

use crate::model::names::SETTINGS_ANNOTATION;
use crate::model::node::{Departure, Departures};
use crate::model::pod::Pod;
use crate::model::revision::Template;
use crate::model::size::Sides;

const SECONDS_TO_START: u32 = 3;
const SECONDS_TO_DRAIN: u32 = 2;
/// A pod goes to the first that is sound.
const NODES: [&str; 2] = ["a", "b"];

/// Words in its image say how its engine does: "broken" cannot be pulled, "slow" has a fifth of the speed, "late" queues
/// each request for 0.9 s, "fails N" fails every Nth request, "hangs" answers none, "busy" gives only 503s, and "crashes" restarts every ten seconds.
pub struct FakePod {
    pub object: core::Pod,
    /// As the operator's cache keeps it.
    pub kept: Arc<Pod>,
    template: core::PodTemplateSpec,
    has_gpus: bool,
    /// Its ReplicaSet's `minReadySeconds` has not passed.
    is_held: bool,
    /// Seconds on a node.
    age: Option<u32>,
    draining_for: Option<u32>,
    /// The text that the kubelet has given the sidecar.
    settings: Option<String>,
    pub running: u32,
    meter: Meter,
    totals: Totals,
}

impl FakePod {
    fn new(number: u32, template: &core::PodTemplateSpec, time: Timestamp) -> Self {
        let metadata = template.metadata.clone().unwrap();
        let mut object = core::Pod { metadata, spec: template.spec.clone(), status: None };
        object.metadata.name = Some(format!("chat-{number:03}"));
        object.metadata.creation_timestamp = Some(Time(time));
        Self {
            kept: Arc::new(Pod::of(&object).unwrap()),
            object,
            template: template.clone(),
            has_gpus: Template::of(template).has_gpus,
            is_held: false,
            age: None,
            draining_for: None,
            settings: None,
            running: 0,
            meter: Meter::default(),
            totals: Totals::default(),
        }
    }

    pub fn image(&self) -> &str {
        self.object.spec.as_ref().unwrap().containers[0].image.as_ref().unwrap()
    }

    pub fn is_ready(&self) -> bool {
        self.kept.is_ready && self.draining_for.is_none()
    }

    fn is_available(&self) -> bool {
        self.is_ready() && !self.is_held
    }

    pub fn settings(&self) -> Option<Settings> {
        serde_json::from_str(self.settings.as_ref()?).ok()
    }

    /// The Secret whose keys its sidecar checks.
    pub fn checked_secret(&self) -> Option<String> {
        match self.settings().map_or(Keys::Mounted, |settings| settings.keys) {
            Keys::Open => None,
            Keys::Callers => Some(weir_crds::ONLY_CALLERS.into()),
            Keys::Mounted => self.kept.revision.mounted_secret.clone(),
            Keys::Listed { secret, .. } => Some(secret),
        }
    }

    pub fn note_change(&mut self) {
        self.kept = Arc::new(Pod::of(&self.object).unwrap());
    }

    /// Its fetch has ended with this version of the source.
    pub fn find_version(&mut self, version: &str) {
        let mut status = json!(self.object.status);
        let ended = json!({"terminated": {"exitCode": 0, "message": format!("{PIN_PREFIX}{version}")}});
        status["initContainerStatuses"].as_array_mut().unwrap().push(json!({"name": "fetch", "state": ended}));
        self.set_status(status);
    }

    fn set_status(&mut self, status: serde_json::Value) {
        self.object.status = serde_json::from_value(status).unwrap();
        self.note_change();
    }

    fn delete(&mut self, time: Timestamp) {
        self.draining_for = Some(if self.kept.is_ready { 0 } else { SECONDS_TO_DRAIN });
        self.object.metadata.deletion_timestamp = Some(Time(time));
        self.note_change();
    }

    fn live(&mut self, time: Timestamp) {
        let Some(age) = &mut self.age else { return };
        *age += 1;
        let age = *age;
        self.settings = self.object.annotations().get(SETTINGS_ANNOTATION).cloned();
        let restarts = if self.image().contains("crashes") { age / 10 } else { 0 };
        if age != 1 && age != SECONDS_TO_START && restarts == self.kept.engine_restarts {
            return;
        }
        let is_broken = self.image().contains("broken");
        let is_ready = age >= SECONDS_TO_START && !is_broken;
        let engine =
            if is_broken { json!({"waiting": {"reason": "ImagePullBackOff"}}) } else { json!({"running": {}}) };
        let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": Time(time)});
        self.set_status(json!({
            "podIP": "127.0.0.1",
            "conditions": [{"type": "PodScheduled", "status": "True"}, ready],
            "initContainerStatuses": [{"name": "sidecar", "ready": true, "state": {"running": {}}}],
            "containerStatuses": [{"name": "engine", "ready": is_ready, "image": self.image(), "state": engine, "restartCount": restarts}],
        }));
    }

    /// Each request holds its slot for the whole second from `now`. Every pod fails them all in an outage.
    pub fn serve(&mut self, now: Duration, requests: u32, is_outage: bool) {
        self.running = requests;
        if self.image().contains("hangs") {
            return;
        }
        if self.image().contains("busy") {
            return self.totals.engine_failures += u64::from(requests);
        }
        let fails_every = self.image().strip_prefix("fails ").map(|number| number.parse::<u64>().unwrap());
        let before = self.totals.measured + self.totals.failed;
        let failed = fails_every
            .or(is_outage.then_some(1))
            .map_or(0, |every| (before + u64::from(requests)) / every - before / every);
        self.totals.failed += failed;
        self.totals.engine_failures += failed;
        let requests = requests - failed as u32;
        let output_tokens = if self.image().contains("slow") { 10 } else { 50 };
        let delay = Duration::from_millis(if self.image().contains("late") { 900 } else { 0 });
        let Self { meter, totals, .. } = self;
        let start =
            |id: u32| weir_scaler::Start { id: id.into(), bytes: 400, streamed: true, is_flex: false, waited: delay };
        let mut runs: Vec<_> = (0..requests).map(|id| meter.start(now, totals, start(id))).collect();
        for (index, run) in (1..).zip(&mut runs) {
            totals.generated_tokens += 1;
            meter.first_token(now + Duration::from_millis(5) * index, totals, run);
        }
        totals.arrived += u64::from(requests);
        totals.arrived_bytes += u64::from(requests) * 400;
        totals.answered += u64::from(requests);
        totals.generated_tokens += u64::from(requests * (output_tokens - 1));
        totals.slot_micros += u64::from(requests) * 1_000_000;
        for run in runs {
            let finish = Finish { prompt_tokens: 100, output_tokens, live: true };
            meter.end(now + Duration::from_secs(1), totals, run, Some(finish));
        }
    }

    /// `secrets` are those that exist.
    pub fn report(&self, secrets: &[&str]) -> LoadReport {
        let slots = self.kept.revision.slots.unwrap();
        let has_no_keys = match self.settings().map(|settings| settings.keys) {
            Some(Keys::Listed { digests, .. }) => digests.is_empty(),
            Some(Keys::Callers) => false,
            _ => self.checked_secret().is_some_and(|secret| !secrets.contains(&secret.as_str())),
        };
        let load = |Adapter { name, source }| match source.contains("broken") {
            true => AdapterReport { name, state: AdapterState::Failed, message: "It broke.".into() },
            false => AdapterReport { name, state: AdapterState::Loaded, message: String::new() },
        };
        let adapters: Vec<_> = self.settings().into_iter().flat_map(|settings| settings.adapters).map(load).collect();
        let verdict = match has_no_keys {
            true => Verdict::new(Level::Critical, Reason::SecretNotFound, "No keys."),
            false if adapters.iter().any(|it| it.state == AdapterState::Failed) => {
                Verdict::new(Level::Warning, Reason::AdapterFailed, "It broke.")
            }
            false => Thresholds::DEFAULT.grade(self.running, slots),
        };
        LoadReport {
            verdict,
            slots,
            running: self.running,
            peak_in_flight: self.running,
            totals: self.totals,
            settings: self.settings.as_deref().map(settings::id),
            adapters,
            ..crate::testing::report(0)
        }
    }
}

#[derive(Default)]
pub struct FakePods {
    pub all: Vec<FakePod>,
    pub created: u32,
    pub nodes: Departures,
}

impl FakePods {
    /// A second passes. The cluster has so many `gpus`.
    pub fn tick(&mut self, deployment: Option<&Deployment>, gpus: usize, time: Timestamp) {
        for pod in self.all.iter_mut().filter(|pod| self.nodes.get(&pod.kept.node) != Some(&Departure::Lost)) {
            pod.draining_for = pod.draining_for.map(|seconds| seconds + 1);
            pod.live(time);
        }
        self.all.retain(|pod| pod.draining_for.is_none_or(|seconds| seconds <= SECONDS_TO_DRAIN));
        if let Some(deployment) = deployment {
            self.roll(deployment, time);
        }
        let mut taken = self.all.iter().filter(|pod| pod.has_gpus && pod.age.is_some()).count();
        let node = NODES.into_iter().find(|node| !self.nodes.contains_key(*node));
        for pod in self.all.iter_mut().filter(|pod| pod.age.is_none() && pod.draining_for.is_none()) {
            if node.is_none() || (pod.has_gpus && taken >= gpus) {
                let message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.";
                let condition =
                    json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
                pod.set_status(json!({"conditions": [condition]}));
            } else {
                pod.age = Some(0);
                pod.object.spec.as_mut().unwrap().node_name = node.map(Into::into);
                pod.set_status(json!({}));
                taken += usize::from(pod.has_gpus);
            }
        }
    }

    fn roll(&mut self, deployment: &Deployment, time: Timestamp) {
        let spec = deployment.spec.as_ref().unwrap();
        let replicas = spec.replicas.unwrap() as usize;
        let strategy = spec.strategy.as_ref().unwrap().rolling_update.as_ref().unwrap();
        let Some(IntOrString::Int(max_unavailable)) = strategy.max_unavailable else { panic!("{strategy:?}") };
        let fewest_ready = replicas.saturating_sub(max_unavailable as usize);

        let mut staying: Vec<_> = self.all.iter_mut().filter(|pod| pod.draining_for.is_none()).collect();
        for pod in staying.iter_mut().filter(|pod| pod.template == spec.template) {
            pod.is_held = spec.min_ready_seconds.is_some();
        }
        staying.sort_by_key(|pod| (pod.age.is_some(), pod.kept.is_ready, !pod.kept.has_lowest_deletion_cost));
        let mut ready = staying.iter().filter(|pod| pod.is_available()).count();
        let mut new = staying.iter().filter(|pod| pod.template == spec.template).count();
        let mut total = staying.len();
        let new_ready = staying.iter().filter(|pod| pod.template == spec.template && pod.is_available()).count();
        for pod in staying {
            let is_new = pod.template == spec.template;
            // Kubernetes takes every old pod for ready here, so it may keep one that is broken.
            let is_spare = total - new + new_ready > fewest_ready && (!pod.is_available() || ready > fewest_ready);
            let goes = if is_new { new > replicas } else { is_spare };
            if goes {
                ready -= usize::from(pod.is_available());
                new -= usize::from(is_new);
                total -= 1;
                pod.delete(time);
            }
        }
        let surge =
            if let Some(IntOrString::Int(pods)) = strategy.max_surge { pods as usize } else { replicas.div_ceil(4) };
        for _ in 0..(replicas + surge).saturating_sub(total).min(replicas - new) {
            self.created += 1;
            self.all.push(FakePod::new(self.created, &spec.template, time));
        }
    }

    /// As writes to a canary's two ReplicaSets do. It needs an old pod to copy.
    pub fn set_sides(&mut self, sides: Sides, deployment: &Deployment, time: Timestamp) {
        let template = &deployment.spec.as_ref().unwrap().template;
        let staying = self.all.iter_mut().filter(|pod| pod.draining_for.is_none());
        let (new, old): (Vec<_>, Vec<_>) = staying.partition(|pod| pod.template == *template);
        new.into_iter().skip(sides.new as usize).for_each(|pod| pod.delete(time));
        let old: Vec<_> = old.into_iter().filter(|pod| !pod.is_held).map(|pod| pod.template.clone()).collect();
        for template in old.iter().take(1).cycle().take((sides.old as usize).saturating_sub(old.len())) {
            self.created += 1;
            self.all.push(FakePod::new(self.created, template, time));
        }
    }

    /// A lost node's pods turn unready. When it is back, they start again.
    pub fn set_node(&mut self, node: &str, departure: Option<Departure>) {
        match departure {
            Some(departure) => self.nodes.insert(node.into(), departure),
            None => self.nodes.remove(node),
        };
        for pod in self.all.iter_mut().filter(|pod| pod.kept.node == node && departure == Some(Departure::Lost)) {
            pod.age = Some(0);
            pod.set_status(json!({"conditions": [{"type": "PodScheduled", "status": "True"}]}));
        }
    }

    pub fn evict_first(&mut self, time: Timestamp) {
        if let Some(pod) = self.all.iter_mut().find(|pod| pod.draining_for.is_none()) {
            pod.delete(time);
        }
    }
}
