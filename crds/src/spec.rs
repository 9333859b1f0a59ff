use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_protocol::adapters::MAX_ADAPTERS;
use weir_protocol::health::Thresholds;
use weir_protocol::priority::Priority;

use crate::adapter::Adapter;
use crate::defaults::{five_minutes, one, yes};
use crate::engine::Engine;
use crate::model::Model;
use crate::pod::Pod;
use crate::rollout::{Canary, PodsSpec, Rollout};
use crate::scaling::{Mode, Scaling, Target};
use crate::status::InferenceServiceStatus;
use crate::units::Duration;

/// The model to serve, the engine that serves it, and how it is graded and scaled.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "serving.weir.dev",
    version = "v1alpha1",
    kind = "InferenceService",
    doc = "A model served by pods that Weir measures, grades and scales.",
    namespaced,
    shortname = "infer",
    status = "InferenceServiceStatus",
    // An HPA within its tolerance copies this count to the spec, so a rollout's extra pods must not be in it.
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.desiredReplicas", label_selector_path = ".status.selector"),
    printcolumn = r#"{"name": "Health", "type": "string", "jsonPath": ".status.health"}"#,
    printcolumn = r#"{"name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas"}"#,
    printcolumn = r#"{"name": "Desired", "type": "integer", "jsonPath": ".status.desiredReplicas"}"#,
    printcolumn = r#"{"name": "Queue", "type": "integer", "jsonPath": ".status.load.queueDepth"}"#,
    printcolumn = r#"{"name": "TPS", "type": "number", "jsonPath": ".status.load.tokensPerSecond"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#,
    validation = Rule::new("self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')")
        .message("the name also names a Service: use at most 63 lower-case letters, digits and hyphens, starting with a letter"),
    validation = Rule::new("!has(self.spec.engine.nodes) || self.spec.engine.nodes == 1 || size(self.metadata.name) <= 55")
        .message("with engine.nodes, the name also labels the workers: use at most 55 characters"),
    validation = Rule::new("!has(self.spec.adapters) || self.spec.adapters.all(a, a.name != self.metadata.name)")
        .message("the service's own name asks for the base model: give the adapter another"),
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(self.engine.kind in ['weir', 'llamacpp']) || !self.model.source.matches('^hf://[^/]+/[^/]+/?$')",
    "message": "this engine serves one GGUF file: write model.source as hf://ORG/REPO/FILE.gguf",
}, {
    "rule": "self.gateway || !has(self.scaling) || self.scaling.minReplicas > 0",
    "message": "only the gateway can wake a service: set minReplicas to 1 or more, or leave gateway on",
}, {
    "rule": "!has(self.access) || self.access != 'Open' || !has(self.apiKeySecret)",
    "message": "a service with an apiKeySecret needs a key: remove one of access and apiKeySecret",
}, {
    "rule": "!has(self.access) || self.access != 'Callers' || self.gateway || has(self.apiKeySecret)",
    "message": "only the gateway checks a Caller's key: leave gateway on",
}, {
    "rule": r"!(self.engine.kind in ['weir', 'llamacpp']) || !self.model.source.matches(r'\.(safetensors|pt|pth|onnx)$|^(s3|gs|az)://[^/]+/?$')",
    "message": "this engine serves one GGUF file: name a .gguf file in model.source, or set engine.kind to vllm or sglang",
}, {
    "rule": "!(self.engine.kind in ['vllm', 'sglang']) || !self.model.source.endsWith('.safetensors')",
    "message": "this engine reads a whole repository or folder: remove the file's name from model.source",
}, {
    "rule": "self.engine.kind != 'vllm' || has(self.engine.image) || !self.model.source.endsWith('.gguf')",
    "message": "vLLM's own image reads no GGUF: set engine.kind to weir or llamacpp, or name a repository of safetensors",
}, {
    "rule": "self.gateway || !has(self.rollout) || !has(self.rollout.canary)",
    "message": "only the gateway can give a canary its share: leave gateway on, or remove rollout.canary",
}, {
    "rule": "!has(self.adapters) || self.engine.kind in ['vllm', 'sglang']",
    "message": "only vllm and sglang load adapters: remove adapters, or change engine.kind",
}, {
    "rule": "!has(self.adapters) || !has(self.engine.nodes) || self.engine.nodes == 1",
    "message": "a replica of several pods loads no adapters: remove adapters or engine.nodes",
}, {
    "rule": r"!has(self.adapters) || self.adapters.all(a, !a.source.matches(r'\.(safetensors|bin|gguf|json)$'))",
    "message": "an adapter is a whole repository or folder: remove the file's name from its source",
}, {
    "rule": "!has(self.adapters) || self.adapters.all(a, !a.source.startsWith('pvc://') || self.model.source.startsWith('pvc://') || has(self.pod) && has(self.pod.volumeMounts))",
    "message": "a running pod cannot mount an adapter's claim: add the claim to pod.volumes and pod.volumeMounts",
}]))]
pub struct InferenceServiceSpec {
    /// Where the model comes from.
    pub model: Model,
    /// LoRA adapters, for `vllm` and `sglang`. The field turns LoRA on in the engine, even if it is empty. From then on a change restarts no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_ADAPTERS), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub adapters: Option<Vec<Adapter>>,
    /// The server that runs the model.
    #[serde(default)]
    pub engine: Engine,
    /// Labels, scheduling and volumes for the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    /// The number of pods, which `kubectl scale` sets. Ignored when `scaling.mode` is `Auto`.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 0, max = 10_000))]
    pub replicas: u32,
    /// Who sets the number of pods. Without it, `replicas` does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scaling: Option<Scaling>,
    /// How pods are replaced. A change restarts no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// Whether the gateway serves it. If not, only its own Service does.
    #[serde(default = "yes")]
    pub gateway: bool,
    /// Limits on requests that wait for a slot. A change restarts no pod.
    #[serde(default)]
    pub queue: Queue,
    /// The loads at which the health level changes. Load is requests running or waiting, per slot. A change restarts no pod.
    #[serde(default)]
    pub health: Health,
    /// How long a pod that is going may take to finish its requests.
    #[serde(default = "five_minutes")]
    pub drain_timeout: Duration,
    /// A Secret in which each value is a valid bearer token. Naming or changing it restarts no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub api_key_secret: Option<String>,
    /// Who may call it. `Callers` needs the key of a Caller that lists the service, or one from `apiKeySecret`. If
    /// absent, `Open` unless there is an `apiKeySecret`. A change restarts no pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("enum" = ["Open", "Callers"]))]
    pub access: Option<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Open,
    Callers,
}

/// Stands where a Secret's name would, for a service that only Callers may use. No Secret can have this name.
pub const ONLY_CALLERS: &str = "(callers)";

impl InferenceServiceSpec {
    /// Whose keys its pods must check: a Secret's name, or [`ONLY_CALLERS`]. `None` if it is open.
    pub fn key_source(&self) -> Option<&str> {
        self.api_key_secret.as_deref().or((self.access == Some(Access::Callers)).then_some(ONLY_CALLERS))
    }

    pub fn mode(&self) -> Mode {
        self.scaling.as_ref().map_or(Mode::Manual, |scaling| scaling.mode)
    }

    pub fn target(&self) -> Target {
        self.scaling.as_ref().map(|scaling| scaling.target.clone()).unwrap_or_default()
    }

    pub fn adapters(&self) -> &[Adapter] {
        self.adapters.as_deref().unwrap_or_default()
    }

    pub fn canary(&self) -> Option<&Canary> {
        self.rollout.as_ref()?.canary.as_ref()
    }

    pub fn of_pods(&self) -> PodsSpec {
        let Self { model, engine, pod, drain_timeout, .. } = self.clone();
        PodsSpec { model, engine, pod, drain_timeout }
    }

    pub fn wait_for_capacity(&self) -> Option<std::time::Duration> {
        self.rollout.as_ref()?.wait_for_capacity.as_ref().map(Duration::get)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Queue {
    /// Requests that may wait in one gateway replica, and in one pod. Past it, the answer is 429.
    #[schemars(with = "i32", range(min = 0, max = 10_000))]
    pub max_length: u32,
    /// How long a request may wait. Past it, the answer is 503.
    pub max_wait: Duration,
    /// The highest `Weir-Priority` that is honoured. A request that asks for more gets this.
    #[schemars(with = "String", extend("enum" = ["low", "normal", "high"]))]
    pub max_priority: Priority,
}

impl Default for Queue {
    fn default() -> Self {
        Self { max_length: 256, max_wait: five_minutes(), max_priority: Priority::High }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.warningLoadPercent < self.criticalLoadPercent",
    "message": "warningLoadPercent must be below criticalLoadPercent",
}, {
    "rule": "duration(self.stallTimeout) >= duration('1s')",
    "message": "stallTimeout must be at least 1s",
}]))]
pub struct Health {
    /// Warning above this load.
    #[schemars(with = "i32", range(min = 1, max = 1_000_000))]
    pub warning_load_percent: u32,
    /// Critical from this load.
    #[schemars(with = "i32", range(min = 1, max = 1_000_000))]
    pub critical_load_percent: u32,
    /// How long the engine may make no progress on its requests before it is Critical and is restarted.
    pub stall_timeout: Duration,
    /// Callers (`ai_service` or `Weir-Caller`) that are your own probes. Their answers are left out of the means.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 128), regex(pattern = r"^[^,\s]+( [^,\s]+)*$")))]
    pub probe_callers: Vec<String>,
}

impl Health {
    pub fn thresholds(&self) -> Thresholds {
        Thresholds { warning_percent: self.warning_load_percent, critical_percent: self.critical_load_percent }
    }
}

impl Default for Health {
    fn default() -> Self {
        let Thresholds { warning_percent, critical_percent } = Thresholds::DEFAULT;
        Self {
            warning_load_percent: warning_percent,
            critical_load_percent: critical_percent,
            stall_timeout: Duration::seconds(60),
            probe_callers: Vec::new(),
        }
    }
}
