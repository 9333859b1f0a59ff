use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::defaults::{five_minutes, one};
use crate::units::Duration;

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
    {
        "rule": "self.minReplicas > 0 || self.mode == 'Auto'",
        "message": "minReplicas may be 0 only in mode Auto",
    },
    {
        "rule": "!has(self.schedules) || !has(self.maxReplicas) || self.schedules.all(s, s.minReplicas <= self.maxReplicas)",
        "message": "a schedule's minReplicas must not be above maxReplicas",
    },
]))]
pub struct Scaling {
    /// `Auto`: Weir sets the count from queue depth and tokens per second. `HPA`: an HPA that Weir owns sets `spec.replicas`. `Manual`: the count is `spec.replicas`, which you, your own HPA or KEDA may set.
    #[serde(default)]
    pub mode: Mode,
    /// The fewest replicas that `Auto` and `HPA` keep. With 0, which needs `Auto`, the gateway holds a request while a pod starts.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 0, max = 10_000))]
    pub min_replicas: u32,
    /// The most replicas that `Auto` and `HPA` run. Required in those modes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 10_000))]
    pub max_replicas: Option<u32>,
    /// How soon first tokens should come. `Auto` runs the fewest replicas that meet it.
    #[serde(default)]
    pub target: Target,
    /// Times at which `minReplicas` is higher. In `HPA` mode they act through `weir_desired_replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub schedules: Vec<Schedule>,
    /// How long after the last request the last pod goes, when `minReplicas` is 0.
    #[serde(default = "five_minutes")]
    pub idle_timeout: Duration,
    /// How long the load must stay lower before `Auto` removes a replica. The default is learned from the pods' start-up time and the traffic's bursts.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "duration(self.timeToFirstToken) >= duration('50ms')",
    "message": "timeToFirstToken must be at least 50ms",
}, {
    "rule": "!has(self.timeBetweenTokens) || duration(self.timeBetweenTokens) >= duration('1ms')",
    "message": "timeBetweenTokens must be at least 1ms",
}]))]
pub struct Target {
    /// A request is on time if its first token comes within this, plus 1.3 times the time to read its own prompt.
    pub time_to_first_token: Duration,
    /// The most that the mean time between an answer's tokens should be. A pod keeps it by running fewer requests at once, which may take more replicas. A change restarts no pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_between_tokens: Option<Duration>,
    /// The share of requests that should be on time.
    #[schemars(range(min = 50, max = 99.99))]
    pub attainment_percent: f64,
}

impl Default for Target {
    fn default() -> Self {
        Self { time_to_first_token: Duration::seconds(2), time_between_tokens: None, attainment_percent: 95.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// When it begins: the minute, hour, day of the month, month and day of the week, such as `30 7 * * 1-5`.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": r"self.matches(r'^\s*([-0-9A-Za-z*/,?#]+\s+){4}[-0-9A-Za-z*/,?#]+\s*$')",
        "message": "write five fields, such as: 30 7 * * 1-5",
    }]))]
    pub cron: String,
    /// How long it lasts, whatever the clock does meanwhile.
    pub duration: Duration,
    /// The zone of `cron`, such as `Europe/Paris`.
    #[serde(default = "utc")]
    #[schemars(length(max = 64), regex(pattern = "^[A-Za-z][-+A-Za-z0-9_/]*$"))]
    pub time_zone: String,
    /// The fewest replicas while it lasts.
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub min_replicas: u32,
}

fn utc() -> String {
    "UTC".into()
}
