//! The `ModelAlias` resource.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::defaults::one;

const SERVICE_PATTERN: &str = "^[a-z0-9][-a-z0-9]*/[a-z][-a-z0-9]*$";

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "serving.weir.dev",
    version = "v1alpha1",
    kind = "ModelAlias",
    plural = "modelaliases",
    doc = "A stable name for one or more services. It belongs in Weir's own namespace.",
    namespaced,
    status = "ModelAliasStatus",
    printcolumn = r#"{"name": "Model", "type": "string", "jsonPath": ".status.name"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.targets.exists(target, target.weight > 0)",
    "message": "give at least one target a weight above 0",
}]))]
pub struct ModelAliasSpec {
    /// What clients write as `model`. If absent, the resource's own name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[A-Za-z0-9][-A-Za-z0-9_.:/@]*$"))]
    pub name: Option<String>,
    /// The services that share its requests. A conversation stays on one of them.
    #[schemars(length(min = 1, max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["service"]))]
    pub targets: Vec<AliasTarget>,
    /// The services to try, in order, when no target can serve a request. That happens only before its first token.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 127), regex(pattern = SERVICE_PATTERN)))]
    pub fallback: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AliasTarget {
    /// As `NAMESPACE/NAME`.
    #[schemars(length(max = 127), regex(pattern = SERVICE_PATTERN))]
    pub service: String,
    /// Its part of the conversations, against the other targets' weights. With 0 it gets none.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 0, max = 1_000_000))]
    pub weight: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelAliasStatus {
    /// The generation of the spec that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What clients write as `model`.
    pub name: String,
    /// `Ready`, `TargetMissing`, `NameConflict`, `HidesService`, `WrongNamespace` or `Invalid`.
    pub reason: String,
    /// What that means, and what to do.
    pub message: String,
}

impl ModelAlias {
    /// What clients write as `model`.
    pub fn model_name(&self) -> String {
        self.spec.name.clone().unwrap_or_else(|| self.name_any())
    }
}

impl ModelAliasSpec {
    /// The targets that have a weight, and then the fallbacks.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        let targets = self.targets.iter().filter(|target| target.weight > 0).map(|target| &target.service);
        targets.chain(&self.fallback).map(String::as_str)
    }
}
