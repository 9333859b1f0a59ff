//! The `GpuPool` resource.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "serving.weir.dev",
    version = "v1alpha1",
    kind = "GpuPool",
    doc = "GPUs that several services share. It belongs in Weir's own namespace.",
    namespaced,
    status = "GpuPoolStatus",
    printcolumn = r#"{"name": "GPUs", "type": "integer", "jsonPath": ".status.gpus"}"#,
    printcolumn = r#"{"name": "Held", "type": "integer", "jsonPath": ".status.heldGpus"}"#,
    printcolumn = r#"{"name": "Wanted", "type": "integer", "jsonPath": ".status.wantedGpus"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#
)]
pub struct GpuPoolSpec {
    /// The resource that pods ask for. Only services that ask for it are in the pool.
    #[serde(default = "nvidia")]
    #[schemars(length(min = 1, max = 253))]
    pub resource: String,
    /// The labels of its nodes. A service whose `pod.nodeSelector` contradicts them is not in the pool.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// How many GPUs its services may hold together. If absent, what those nodes offer, less what other pods hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 0, max = 100_000))]
    pub gpus: Option<u32>,
    /// Its tenants. A service belongs to the first that matches it.
    #[schemars(length(min = 1, max = 1000))]
    pub members: Vec<PoolMember>,
}

fn nvidia() -> String {
    "nvidia.com/gpu".into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolMember {
    /// The namespace of its services.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// Picks some of that namespace's services, by their labels. If absent, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Beyond the guarantees, a higher one gets all that it needs before a lower one gets any.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: i32,
    /// The GPUs that its services get whenever they need them. Others use them meanwhile.
    #[serde(default)]
    #[schemars(with = "i32", range(min = 0, max = 100_000))]
    pub guaranteed: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GpuPoolStatus {
    /// The generation of the spec that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Full`, `OverPromised`, `SizeUnknown`, `WrongNamespace` or `Invalid`.
    pub reason: String,
    /// What that means, and what to do.
    pub message: String,
    /// The GPUs that it divides.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>")]
    pub gpus: Option<u32>,
    /// Those that its services hold, with pods that start or drain.
    #[schemars(with = "i64")]
    pub held_gpus: u32,
    /// Those that they would hold if there were enough.
    #[schemars(with = "i64")]
    pub wanted_gpus: u32,
    /// In the order of the spec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<PoolShare>,
    /// At most 100 services: those that are held back, and then those that hold most.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<PoolShare>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolShare {
    /// A member's namespace, or a service's `NAMESPACE/NAME`.
    pub name: String,
    /// With pods that start or drain.
    #[schemars(with = "i64")]
    pub held_gpus: u32,
    /// What it would hold if there were enough.
    #[schemars(with = "i64")]
    pub wanted_gpus: u32,
    /// Why a service is held back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}
