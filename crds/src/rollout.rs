//! How pods are replaced, and what status and the plugin know of that.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::model::Model;
use crate::pod::Pod;
use crate::units::Duration;

/// On a resource: a generation, and the revision's [`restart_suffix`]. The trial of that generation's pods, or of an earlier one's, ends at once.
pub const PROMOTE_ANNOTATION: &str = "serving.weir.dev/promote";
/// On a pod: a hash of its template, leaving out what can change while it runs.
pub const REVISION_ANNOTATION: &str = "serving.weir.dev/revision";
/// On a Deployment, from where Kubernetes copies it to the ReplicaSet: the [`PodsSpec`] that its pods were built from.
pub const SPEC_ANNOTATION: &str = "serving.weir.dev/spec";

/// What `kubectl rollout restart` has added to a revision's name.
pub fn restart_suffix(revision: &str) -> &str {
    &revision[revision.find('-').unwrap_or(revision.len())..]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// How long a new pod may wait for a node before an old one makes room, or a drain goes on without it. If absent,
    /// 10m, but a rollout waits only 20s unless an autoscaler or a queue has taken the pod up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_capacity: Option<Duration>,
    /// Gives new pods a fixed share of the requests for a while. They are judged with or without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Canary {
    /// Its share of the requests through the gateway. Each conversation stays on one revision.
    #[schemars(with = "i32", extend("x-kubernetes-validations" = [{
        "rule": "self >= 1 && self <= 99",
        "message": "write a share from 1 to 99, or remove canary",
    }]))]
    pub percent: u32,
    /// How long it serves before `Auto` promotes it.
    pub duration: Duration,
    /// `Manual` waits for `kubectl weir rollout promote`.
    pub promote: Promotion,
}

impl Default for Canary {
    fn default() -> Self {
        Self { percent: 10, duration: Duration::minutes(10), promote: Promotion::Auto }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Promotion {
    Auto,
    Manual,
}

/// The fields of a spec that only a new pod can take up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodsSpec {
    pub model: Model,
    pub engine: Engine,
    pub pod: Option<Pod>,
    pub drain_timeout: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrialStatus {
    /// The name of the new revision.
    pub revision: String,
    /// The share of the requests that gateways give it, while it is a canary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary_percent: Option<i32>,
    /// What it waits for, and how the two compare.
    pub message: String,
    /// The new revision's figures.
    pub new: TrialFigures,
    /// Those of the revision before it, over the same time.
    pub old: TrialFigures,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TrialFigures {
    /// Requests that it has answered to their end.
    pub answered: i64,
    /// Requests that it has failed. Clients' mistakes, and requests that both revisions failed, are left out.
    pub failed: i64,
    /// Restarts of engines that had served.
    pub crashes: i64,
    /// The mean for streamed requests, queue included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_to_first_token_seconds: Option<f64>,
    /// The share of first tokens within the target, once its pods are warm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_time_percent: Option<f64>,
    /// The mean pace of one answer, over its whole time in a slot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_tokens_per_second: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastRollout {
    /// The revision's name.
    pub revision: String,
    /// When its rollout ended.
    pub time: Time,
    /// Whether it was rolled back. If not, it replaced every older pod.
    pub rolled_back: bool,
    /// Why it was rolled back, or how it compared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}
