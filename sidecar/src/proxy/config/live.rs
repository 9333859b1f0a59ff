//! The settings that may change while the proxy runs, in the form in which it uses them.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use weir_protocol::adapters::{Adapter, MAX_ADAPTERS};
use weir_protocol::health::Thresholds;
use weir_protocol::offer::Offer;
use weir_protocol::priority::Priority;
use weir_protocol::settings::{self, Settings, TokenTarget};

use super::args::{LONGEST_QUEUE, ProxyArgs};
use super::gateways::Gateways;
use super::keys::{AcceptedKeys, KeyFolder};

/// One version of the settings.
pub struct LiveSettings {
    /// The id of the text that they were read from, or `None` if they come from flags.
    pub id: Option<String>,
    pub max_queue: u32,
    pub max_wait: Duration,
    pub max_priority: Priority,
    pub thresholds: Thresholds,
    pub stall_timeout: Duration,
    pub probe_callers: Vec<String>,
    pub keys: AcceptedKeys,
    pub gateways: Gateways,
    pub adapters: Vec<Adapter>,
    pub token_target: Option<TokenTarget>,
    service_uid: Option<String>,
}

impl LiveSettings {
    pub fn from_flags(args: &ProxyArgs, key_folder: KeyFolder) -> Self {
        Self {
            id: None,
            max_queue: args.max_queue,
            max_wait: args.max_wait,
            max_priority: args.max_priority,
            thresholds: Thresholds {
                warning_percent: args.warning_load_percent,
                critical_percent: args.critical_load_percent,
            },
            stall_timeout: args.stall_timeout,
            probe_callers: args.probe_callers.clone(),
            keys: match &args.api_keys_dir {
                Some(_) => AcceptedKeys::Mounted(key_folder),
                None if args.only_callers => AcceptedKeys::Callers,
                None => AcceptedKeys::Open,
            },
            gateways: Gateways::from_flags(args),
            adapters: Vec::new(),
            token_target: None,
            service_uid: None,
        }
    }

    pub fn parse(text: &str, key_folder: &KeyFolder) -> anyhow::Result<Self> {
        ensure!(!text.trim().is_empty(), "it is empty");
        let parsed: Settings = serde_json::from_str(text).map_err(without_values)?;
        ensure!(parsed.max_queue <= LONGEST_QUEUE, "maxQueue is above {LONGEST_QUEUE}");
        ensure!(parsed.stall_timeout_millis > 0, "stallTimeoutMillis is 0");
        ensure!(parsed.adapters.len() <= MAX_ADAPTERS, "there are more than {MAX_ADAPTERS} adapters");
        Ok(Self {
            id: Some(settings::id(text)),
            max_queue: parsed.max_queue,
            max_wait: Duration::from_millis(parsed.max_wait_millis),
            max_priority: parsed.max_priority,
            thresholds: Thresholds {
                warning_percent: parsed.warning_load_percent,
                critical_percent: parsed.critical_load_percent,
            },
            stall_timeout: Duration::from_millis(parsed.stall_timeout_millis),
            probe_callers: parsed.probe_callers,
            keys: AcceptedKeys::new(parsed.keys, key_folder)?,
            gateways: Gateways::from_digest(parsed.gateway_token_digest)?,
            adapters: parsed.adapters,
            token_target: parsed.token_target,
            service_uid: parsed.service_uid,
        })
    }

    pub fn is_for_another_service(&self, offer: &Offer) -> bool {
        self.service_uid.as_ref().zip(offer.service_uid.as_ref()).is_some_and(|(own, meant)| own != meant)
    }

    pub fn is_probe(&self, caller: &str) -> bool {
        self.probe_callers.iter().any(|probe| probe == caller)
    }
}

/// The error, in a form that is safe to log. serde quotes a wrong value, which may be a key written in the wrong place.
fn without_values(error: serde_json::Error) -> anyhow::Error {
    if error.is_data() && !error.to_string().starts_with("missing field") {
        return anyhow!("wrong value at line {} column {}", error.line(), error.column());
    }
    error.into()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_with(field: &str, value: Value) -> Result<(), String> {
        let mut fields = json!({
            "maxQueue": 1, "maxWaitMillis": 1, "maxPriority": "high", "warningLoadPercent": 100,
            "criticalLoadPercent": 700, "stallTimeoutMillis": 1, "probeCallers": [], "keys": "open",
        });
        fields[field] = value;
        LiveSettings::parse(&fields.to_string(), &KeyFolder::default()).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn a_field_from_a_newer_operator_is_ignored() {
        assert_eq!(parse_with("novelty", json!(1)), Ok(()));
    }

    #[test]
    fn wrong_values_are_refused_without_being_quoted() {
        for (field, value, expected) in [
            ("maxQueue", json!(10_001), "maxQueue is above 10000"),
            ("stallTimeoutMillis", json!(0), "stallTimeoutMillis is 0"),
            ("keys", json!("sk-private"), "wrong value at line 1"),
            ("keys", json!({"listed": {"secret": "a", "digests": []}}), "missing field `salt`"),
            ("keys", json!({"listed": {"secret": "a", "salt": "b", "digests": ["sk-private"]}}), "64 hexadecimal"),
        ] {
            let error = parse_with(field, value).unwrap_err();
            assert!(error.contains(expected) && !error.contains("sk-private"), "{error}");
        }
    }
}
