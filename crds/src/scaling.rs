use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Auto,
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
    /// `Auto`: Weir sets the count from queue depth and tokens per second. `Manual`: the count is `spec.replicas`.
    #[serde(default)]
    pub mode: Mode,
    /// The fewest replicas that `Auto` keeps.
    #[serde(default = "crate::spec::one")]
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub min_replicas: u32,
    /// The most replicas that `Auto` runs. Required in that mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 10_000))]
    pub max_replicas: Option<u32>,
    /// How long the load must stay lower before `Auto` removes a replica. The default is the time that a pod took to start, but from 30s to 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_down_delay: Option<Duration>,
}
