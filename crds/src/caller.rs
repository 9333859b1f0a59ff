//! The `Caller` resource.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::CustomResource;
use kube::api::ObjectMeta;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use weir_protocol::month::Month;
use weir_protocol::priority::Priority;

use crate::defaults::one;

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[kube(
    group = "serving.weir.dev",
    version = "v1alpha1",
    kind = "Caller",
    doc = "A team or a program that calls models: its keys, what it may use, and its limits. It belongs in Weir's own namespace.",
    namespaced,
    status = "CallerStatus",
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Keys", "type": "integer", "jsonPath": ".status.validKeys"}"#,
    printcolumn = r#"{"name": "Share", "type": "integer", "jsonPath": ".spec.share"}"#,
    printcolumn = r#"{"name": "Tokens", "type": "integer", "jsonPath": ".status.usage.tokens"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#,
    validation = Rule::new("size(self.metadata.name) <= 63").message("use a name of at most 63 characters"),
)]
pub struct CallerSpec {
    /// Its keys. List two while one replaces the other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub keys: Vec<ApiKey>,
    /// The services, as `NAMESPACE/NAME`, and the aliases that it may use. A last `*` stands for any ending. Open services
    /// need not be listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000), inner(length(min = 1, max = 253), regex(pattern = r"^[^*\s,]*\*?$")))]
    pub models: Vec<String>,
    /// Its weight in a queue. While both wait, a caller with 2 gets twice the tokens of a caller with 1.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 1, max = 10_000))]
    pub share: u32,
    /// The highest `Weir-Priority` that is honoured. A request that asks for more gets this.
    #[serde(default)]
    #[schemars(with = "String", extend("enum" = ["low", "normal", "high"]))]
    pub max_priority: Priority,
    /// Limits over all services and gateways together. One that is absent does not apply.
    #[serde(default, skip_serializing_if = "Limits::are_absent")]
    pub limits: Limits,
}

impl CallerSpec {
    /// `name` is a service's or an alias's.
    pub fn may_use(&self, name: &str) -> bool {
        // Clients write an alias with or without that tag.
        let is_same = |model: &str| model.trim_end_matches(":latest") == name.trim_end_matches(":latest");
        self.models
            .iter()
            .any(|model| model.strip_suffix('*').map_or_else(|| is_same(model), |start| name.starts_with(start)))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApiKey {
    /// Tells it from the Caller's other keys.
    #[schemars(length(min = 1, max = 63), regex(pattern = r"^[A-Za-z0-9][-A-Za-z0-9_.]*$"))]
    pub name: String,
    /// The SHA-256 digest of the key's text, in hex.
    #[schemars(length(max = 64), regex(pattern = r"^[0-9a-fA-F]{64}$"))]
    pub sha256: String,
    /// When it stops working, such as `2027-06-01T00:00:00Z`.
    #[serde(default, deserialize_with = "expiry", skip_serializing_if = "Option::is_none")]
    pub expires: Option<Time>,
}

/// People write the last day of the year 9999 for "never", which is past the last time that a `Timestamp` holds.
fn expiry<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Time>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let time = if text.starts_with("9999-") { "9999-01-01T00:00:00Z" } else { &text }.parse();
    time.map(|time| Some(Time(time))).map_err(|_| D::Error::custom("write expires as 2027-06-01T00:00:00Z"))
}

impl ApiKey {
    pub fn digest(&self) -> Option<[u8; 32]> {
        hex::FromHex::from_hex(&self.sha256).ok()
    }

    pub fn has_expired(&self, time: Timestamp) -> bool {
        self.expires.as_ref().is_some_and(|expires| expires.0 <= time)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    /// Requests in any 60 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub requests_per_minute: Option<u64>,
    /// Prompt and generated tokens in any 60 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub tokens_per_minute: Option<u64>,
    /// Requests that wait or run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub concurrent: Option<u64>,
    /// Prompt and generated tokens in a calendar month, in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub tokens_per_month: Option<u64>,
}

impl Limits {
    pub fn are_absent(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CallerStatus {
    /// The generation of the spec that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `NoKey`, `KeyConflict`, `QuotaUsed`, `WrongNamespace` or `Invalid`.
    pub reason: String,
    /// What that means, and what to do.
    pub message: String,
    /// Its keys that work now.
    #[schemars(with = "i32")]
    pub valid_keys: u32,
    /// What it has used this month.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<MonthlyUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MonthlyUse {
    /// Such as `2027-01`.
    #[schemars(with = "String")]
    pub month: Month,
    /// Prompt and generated tokens, over the services that it lists, itself or through an alias.
    #[schemars(with = "i64")]
    pub tokens: u64,
    /// Every request that had ended by this time is counted.
    pub counted_until: Time,
}

/// Of two resources that claim one key or one name, the lesser has it. So a new one never takes it from an old one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    created: Option<Timestamp>,
    pub name: String,
}

impl Seniority {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let created = metadata.creation_timestamp.as_ref().map(|time| time.0);
        Self { created, name: metadata.name.clone().unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_caller_may_use_what_it_lists_and_nothing_that_only_looks_like_it() {
        let spec = |models| serde_json::from_value::<CallerSpec>(json!({"models": models})).unwrap();
        let listed = spec(json!(["team-a/*", "shared/chat", "big:latest"]));
        for name in ["team-a/chat", "shared/chat", "big:latest", "big"] {
            assert!(listed.may_use(name) && spec(json!(["*"])).may_use(name) && !spec(json!([])).may_use(name));
        }
        for name in ["team-ab/chat", "shared/chat-2", "big:next", "chat"] {
            assert!(!listed.may_use(name), "{name}");
        }
    }

    #[test]
    fn a_key_may_expire_at_the_end_of_time() {
        let key = |expires| serde_json::from_value::<ApiKey>(json!({"name": "a", "sha256": "", "expires": expires}));
        assert!(!key("9999-12-31T23:59:59Z").unwrap().has_expired("9000-01-01T00:00:00Z".parse().unwrap()));
        assert!(key("2027-06-01").unwrap_err().to_string().contains("write expires as"));
    }
}
