//! The `UsageRecord` resource, which only the operator writes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_protocol::month::Month;
use weir_protocol::usage::IDLE;

/// On every record, with its month as the value.
pub const MONTH_LABEL: &str = "serving.weir.dev/month";

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "serving.weir.dev",
    version = "v1alpha1",
    kind = "UsageRecord",
    doc = "What each caller has used of one service in one month. The operator writes it, and `kubectl weir usage` reads it.",
    namespaced,
    printcolumn = r#"{"name": "Month", "type": "string", "jsonPath": ".spec.month"}"#,
    printcolumn = r#"{"name": "Service", "type": "string", "jsonPath": ".spec.service"}"#,
    printcolumn = r#"{"name": "GPU-Seconds", "type": "number", "jsonPath": ".spec.gpuSeconds"}"#
)]
pub struct UsageRecordSpec {
    /// Such as `2027-01`, in UTC.
    #[schemars(with = "String")]
    pub month: Month,
    /// As `NAMESPACE/NAME`.
    pub service: String,
    /// The time that its pods have spent on nodes, added over the pods.
    pub pod_seconds: f64,
    /// The same, with each pod's time multiplied by its GPUs.
    pub gpu_seconds: f64,
    /// One for each caller, adapter and tier, in the order of their names. The time that they do not account for was idle.
    pub lines: Vec<UsageLine>,
    /// How far each recent pod has been counted.
    pub pods: Vec<PodCursor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageLine {
    /// A Caller's name, `(no caller)`, `(others)` or `(unmeasured)`.
    pub caller: String,
    /// Absent for the base model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapter: Option<String>,
    /// Whether it is of flex requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flex: bool,
    /// Requests that an engine has answered, or that their client gave up on while they ran.
    #[schemars(with = "i64")]
    pub requests: u64,
    /// The cached ones included.
    #[schemars(with = "i64")]
    pub prompt_tokens: u64,
    /// The prompt tokens that the engine found in its cache.
    #[schemars(with = "i64")]
    pub cached_tokens: u64,
    /// Those of cancelled requests included.
    #[schemars(with = "i64")]
    pub generated_tokens: u64,
    /// Its part of the pods' time.
    pub pod_seconds: f64,
    /// Its part of the GPUs' time.
    pub gpu_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodCursor {
    /// The pod's uid.
    pub uid: String,
    /// Its time is counted up to this.
    pub until: Time,
    /// Changes when its sidecar restarts.
    pub boot_id: String,
    /// The number of the last of that sidecar's batches that is counted.
    #[schemars(with = "i64")]
    pub batch: u32,
}

impl UsageRecordSpec {
    pub fn new(month: Month, service: String) -> Self {
        Self { month, service, pod_seconds: 0.0, gpu_seconds: 0.0, lines: Vec::new(), pods: Vec::new() }
    }

    /// No namespace and no service has a dot in its name.
    pub fn name(&self) -> String {
        format!("{}.{}", self.month, self.service.replace('/', "."))
    }

    /// The line that makes the others add up to what the pods held.
    pub fn idle(&self) -> UsageLine {
        let rest = |held: f64, part: fn(&UsageLine) -> f64| (held - self.lines.iter().map(part).sum::<f64>()).max(0.0);
        UsageLine {
            caller: IDLE.into(),
            pod_seconds: rest(self.pod_seconds, |line| line.pod_seconds),
            gpu_seconds: rest(self.gpu_seconds, |line| line.gpu_seconds),
            ..UsageLine::default()
        }
    }
}
