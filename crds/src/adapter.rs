use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_protocol::adapters::AdapterState;

use crate::model::source_rules;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adapter {
    /// What requests give as their `model`. At the gateway's root, that is `NAMESPACE/SERVICE/NAME`.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
        "message": "write lower-case letters, digits, dots and hyphens",
    }]))]
    pub name: String,
    /// The folder or repository that holds its `adapter_config.json`, written as `model.source` is. It is read with `model.secretName`.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = source_rules()))]
    pub source: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdapterStatus {
    /// As in the spec.
    pub name: String,
    /// Loaded on every ready pod, Failed on some, or else Loading. Absent while no pod is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub state: Option<AdapterState>,
    /// The ready pods that have it.
    pub loaded_replicas: i32,
    /// The ready pods that have failed to load it.
    pub failed_replicas: i32,
    /// Why, and what to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
