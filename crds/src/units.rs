//! Durations and quantities, written as in the rest of Kubernetes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::str::FromStr;

use bytesize::ByteSize;
use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Keeps its text, so that it is written back as it was typed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration {
    text: String,
    value: std::time::Duration,
}

impl Duration {
    pub fn get(&self) -> std::time::Duration {
        self.value
    }

    pub(crate) fn minutes(count: u64) -> Self {
        Self { text: format!("{count}m"), value: std::time::Duration::from_mins(count) }
    }

    pub(crate) fn seconds(count: u64) -> Self {
        Self { text: format!("{count}s"), value: std::time::Duration::from_secs(count) }
    }
}

impl TryFrom<String> for Duration {
    type Error = <kube::core::Duration as FromStr>::Err;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self { value: text.parse::<kube::core::Duration>()?.into(), text })
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.text
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": r"self.matches(r'^([0-9]{1,6}(\.[0-9]{1,6})?(ms|s|m|h)){1,4}$') && duration(self) <= duration('168h')",
                "message": "write a duration such as 500ms, 90s, 1m30s or 2h, of at most 168h",
            }],
        })
    }
}

/// A pod takes `0.5` as well as `500m`, so this does too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantity {
    Number(serde_json::Number),
    Text(String),
}

impl Quantity {
    fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    // A structural schema has no type for "number or string".
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-preserve-unknown-fields": true,
            "minimum": 0,
            "pattern": r"^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler reserves, such as `cpu: 2` or `memory: 4Gi`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// The most that the container may use. GPUs go here, such as `nvidia.com/gpu: 1`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

impl Resources {
    /// The CPU limit, rounded down but at least 1.
    pub fn whole_cores(&self) -> Option<u32> {
        let text = self.limits.get("cpu")?.text();
        let (number, per_core) = text.strip_suffix('m').map_or((text.as_str(), 1.0), |millis| (millis, 1000.0));
        Some(((number.parse::<f64>().ok()? / per_core) as u32).max(1))
    }

    /// The memory limit, or else the request.
    pub fn memory_bytes(&self) -> Option<u64> {
        let text = self.limits.get("memory").or(self.requests.get("memory"))?.text();
        text.parse::<f64>().map(|bytes| bytes as u64).or_else(|_| text.parse().map(|size: ByteSize| size.0)).ok()
    }
}

impl From<&Resources> for ResourceRequirements {
    fn from(resources: &Resources) -> Self {
        let convert = |amounts: &BTreeMap<String, Quantity>| {
            let converted = amounts.iter().map(|(name, amount)| (name.clone(), resource::Quantity(amount.text())));
            (!amounts.is_empty()).then(|| converted.collect())
        };
        Self { requests: convert(&resources.requests), limits: convert(&resources.limits), ..Self::default() }
    }
}
