//! The settings of a pod's sidecar.

use weir_crds::{InferenceServiceSpec, ONLY_CALLERS};
use weir_protocol::settings::{Keys, Settings};
use weir_protocol::token::token_digest;

use crate::model::digests::digest;
use crate::model::installation::PodOptions;
use crate::model::names::KEYS_LABEL_PREFIX;
use crate::model::resource::Resource;

/// The label of the pods that check this Secret's keys. A pod can have two, and so stay selected while the Secret changes.
pub fn keys_label(secret: &str) -> String {
    format!("{KEYS_LABEL_PREFIX}{}", digest(secret.into()))
}

/// For a pod that needs nothing from the operator to check the keys of this source.
pub fn own_keys(source: &str) -> Keys {
    if source == ONLY_CALLERS { Keys::Callers } else { Keys::Mounted }
}

/// As the pod's annotation holds them.
pub fn settings_text(resource: &Resource, spec: &InferenceServiceSpec, options: &PodOptions, keys: Keys) -> String {
    let gateway_key = options.gateway_key.as_ref();
    let settings = Settings {
        max_queue: spec.queue.max_length,
        max_wait_millis: spec.queue.max_wait.get().as_millis() as u64,
        max_priority: spec.queue.max_priority,
        warning_load_percent: spec.health.warning_load_percent,
        critical_load_percent: spec.health.critical_load_percent,
        stall_timeout_millis: spec.health.stall_timeout.get().as_millis() as u64,
        probe_callers: spec.health.probe_callers.clone(),
        keys,
        service_uid: gateway_key.map(|_| resource.uid.clone()),
        gateway_token_digest: gateway_key.map(|key| token_digest(&key.token(&resource.uid))),
    };
    serde_json::json!(settings).to_string()
}
