//! The allow-list of pod fields. Nothing here can take a pod out of the `restricted` Pod Security level.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Resources;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    /// Labels for the pods. Weir's own take precedence.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256, "x-kubernetes-validations" = [{
        "rule": "self.all(key, !key.startsWith('container.apparmor.security.beta.kubernetes.io/'))",
        "message": "remove the AppArmor annotation: the pods keep the runtime's default profile",
    }]))]
    pub annotations: BTreeMap<String, String>,
    /// Labels that the node must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<core::Toleration>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<core::Affinity>,
    /// As in a pod. Without this, `podAffinity` or `podAntiAffinity`, replicas prefer different nodes and zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<core::TopologySpreadConstraint>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// As in a pod. Some clusters need `nvidia` here for GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    /// Secrets for pulling the engine's image and Weir's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<core::LocalObjectReference>>,
    /// The pods' service account. Its token is not mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// The user and group that every container runs as. The default is 65532, or on OpenShift the cluster's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub run_as_user: Option<i64>,
    /// More volumes, of kinds that the `restricted` Pod Security level allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub volumes: Vec<Volume>,
    /// Where the engine's container mounts those volumes. /weir is taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volume_mounts: Vec<core::VolumeMount>,
    /// Replaces the CPU and memory of Weir's own containers: requests of 50m and 32Mi, and a limit of 512Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar_resources: Option<Resources>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// The name that `volumeMounts` uses. Names that start with `weir-` are taken.
    #[schemars(length(max = 63), extend("x-kubernetes-validations" = [{
        "rule": "!self.startsWith('weir-')",
        "message": "choose a name that does not start with weir-",
    }]))]
    pub name: String,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<core::ConfigMapVolumeSource>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csi: Option<core::CSIVolumeSource>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_dir: Option<core::EmptyDirVolumeSource>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim: Option<core::PersistentVolumeClaimVolumeSource>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<core::SecretVolumeSource>,
}

impl From<Volume> for core::Volume {
    fn from(Volume { name, config_map, csi, empty_dir, persistent_volume_claim, secret }: Volume) -> Self {
        Self { name, config_map, csi, empty_dir, persistent_volume_claim, secret, ..Self::default() }
    }
}
