use k8s_openapi::api::core::v1::{self as core, EnvVar, PodResourceClaim, ResourceRequirements};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Resources;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    #[default]
    Weir,
    Llamacpp,
    Vllm,
    Sglang,
    Custom,
}

impl EngineKind {
    pub fn reads_only_gguf(self) -> bool {
        matches!(self, Self::Weir | Self::Llamacpp)
    }
}

impl std::fmt::Display for EngineKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.kind != 'custom' || has(self.image) && has(self.command) && size(self.command) > 0",
        "message": "a custom engine needs image and command",
    },
    {
        "rule": "self.kind != 'weir' || !has(self.slots) || self.slots <= 256",
        "message": "the weir engine takes at most 256 slots",
    },
    {
        "rule": "self.kind in ['vllm', 'sglang'] || !has(self.toolParser) && !has(self.reasoningParser)",
        "message": "only vllm and sglang have parsers to choose from: remove toolParser and reasoningParser",
    },
    {
        "rule": "!(self.kind in ['weir', 'llamacpp']) || !has(self.nodes) || self.nodes == 1",
        "message": "this engine runs on one node: remove nodes, or use vllm, sglang or custom",
    },
]))]
pub struct Engine {
    /// `weir` and `llamacpp` serve a GGUF file; `vllm` and `sglang` a repository or folder. `custom` runs your own OpenAI-compatible server, which must listen on 127.0.0.1:8000 and answer GET /health; its model is at $WEIR_MODEL_PATH.
    #[serde(default)]
    pub kind: EngineKind,
    /// The engine's image, in place of its kind's own. Required for `custom`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// The program to run, in place of its kind's own. Required for `custom`, since the image's entrypoint is not used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// Arguments after those that Weir passes. `$(WEIR_MODEL_PATH)` and `$(WEIR_SLOTS)` are expanded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Environment variables for the engine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Requests that one pod runs at once. The default is 4 for `weir` and `llamacpp`, 64 for `vllm` and `sglang`, and 1 for `custom`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 4096))]
    pub slots: Option<u32>,
    /// Tokens of prompt and answer in one request. The default is 4096 for `weir` (or the model's own if less) and `llamacpp`, and for `vllm` and `sglang` the model's own, or as much of it as fits. A custom engine gets it as $WEIR_CONTEXT_LENGTH.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 16, max = 4_194_304))]
    pub context_length: Option<u32>,
    /// The engine's name for the model's form of tool calls, or `none`. Without it, it is detected from the model. For `vllm` and `sglang`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = r"^\w[-.\w]*$"))]
    pub tool_parser: Option<String>,
    /// The same for the model's form of reasoning.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), regex(pattern = r"^\w[-.\w]*$"))]
    pub reasoning_parser: Option<String>,
    /// The pods of one replica, for a model that no one node holds. Each gets `resources`. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 32))]
    pub nodes: Option<u32>,
    /// The engine's CPU, memory and GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Accelerators that the engine gets through Dynamic Resource Allocation, which is stable from Kubernetes 1.34.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub resource_claims: Vec<ResourceClaim>,
}

impl Engine {
    pub fn slots(&self) -> u32 {
        self.slots.unwrap_or(match self.kind {
            EngineKind::Weir | EngineKind::Llamacpp => 4,
            EngineKind::Vllm | EngineKind::Sglang => 64,
            EngineKind::Custom => 1,
        })
    }

    pub fn nodes(&self) -> u32 {
        self.nodes.unwrap_or(1)
    }

    /// The `resources` of its container, with its claims.
    pub fn container_resources(&self) -> Option<ResourceRequirements> {
        let mut resources = self.resources.as_ref().map(ResourceRequirements::from);
        for claim in &self.resource_claims {
            let claims = resources.get_or_insert_default().claims.get_or_insert_default();
            claims.push(core::ResourceClaim { name: claim.name.clone(), request: None });
        }
        resources
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.resourceClaimName) != has(self.resourceClaimTemplateName)",
    "message": "set one of resourceClaimName and resourceClaimTemplateName",
}]))]
pub struct ResourceClaim {
    /// The claim's name within the pod.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// A ResourceClaimTemplate, from which each pod gets a claim of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_claim_template_name: Option<String>,
    /// A ResourceClaim that all the pods share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_claim_name: Option<String>,
}

impl From<ResourceClaim> for PodResourceClaim {
    fn from(ResourceClaim { name, resource_claim_template_name, resource_claim_name }: ResourceClaim) -> Self {
        Self { name, resource_claim_name, resource_claim_template_name }
    }
}
