use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Auto,
    #[serde(rename = "HPA")]
    Hpa,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.mode == 'Manual' || has(self.maxReplicas)",
        "message": "set maxReplicas, or use mode Manual",
    },
    {
        "rule": "!has(self.maxReplicas) || self.minReplicas <= self.maxReplicas",
        "message": "minReplicas must not be above maxReplicas",
    },
]))]
pub struct Scaling {
    /// `Auto`: Weir sets the count from queue depth and tokens per second. `HPA`: an HPA that Weir owns sets `spec.replicas`. `Manual`: the count is `spec.replicas`, which you, your own HPA or KEDA may set.
    #[serde(default)]
    pub mode: Mode,
    /// The fewest replicas that `Auto` and `HPA` keep.
    #[serde(default = "crate::spec::one")]
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub min_replicas: u32,
    /// The most replicas that `Auto` and `HPA` run. Required in those modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 10_000))]
    pub max_replicas: Option<u32>,
    /// How long the load must stay lower before `Auto` removes a replica. The default is the time that a pod took to start, but from 30s to 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_down_delay: Option<Duration>,
    /// In `HPA` mode, the HPA's metrics. The default is `weir_desired_replicas`, which is the count that `Auto` would choose.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub metrics: Vec<MetricSpec>,
    /// In `HPA` mode, the HPA's behavior. The default follows `weir_desired_replicas` with no delay, and is Kubernetes' own with other metrics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
}
