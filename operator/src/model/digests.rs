//! Hashes of parts of a spec. They are stored in the cluster, so each must stay the same in every release: a new
//! field must be left out of them while it has its default.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weir_crds::InferenceServiceSpec;

/// What a spec asks of the pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecDigests {
    /// All that only a new pod can have.
    pub pods: String,
    /// All that a running sidecar can take up.
    pub settings: String,
    /// Only a new pod can turn LoRA on, but one that has it on serves as well without adapters.
    #[serde(default, rename = "takesAdapters", skip_serializing_if = "std::ops::Not::not")]
    pub takes_adapters: bool,
}

impl SpecDigests {
    pub fn of(spec: &InferenceServiceSpec) -> Self {
        let pod = spec.pod.clone().unwrap_or_default();
        let drain_seconds = spec.drain_timeout.get().as_secs_f64();
        let InferenceServiceSpec { queue, health, .. } = spec;
        let limits = json!([queue.max_length, queue.max_wait.get(), queue.max_priority, health.stall_timeout.get()]);
        let thresholds = [health.warning_load_percent, health.critical_load_percent];
        Self {
            pods: digest(json!([spec.model, spec.engine, pod, drain_seconds])),
            settings: digest(json!([limits, thresholds, health.probe_callers, spec.key_source()])),
            takes_adapters: spec.adapters.is_some(),
        }
    }
}

/// Stands for all that decides a replica's speed.
pub fn fingerprint(spec: &InferenceServiceSpec) -> String {
    let pod = spec.pod.clone().unwrap_or_default();
    let nodes = pod.affinity.and_then(|affinity| affinity.node_affinity);
    digest(json!([spec.model.source, spec.model.sha256, spec.engine, pod.node_selector, nodes, pod.runtime_class_name]))
}

pub fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..8])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::spec;

    #[test]
    fn no_release_may_change_them_or_every_pod_would_roll() {
        let spec = spec("{model: {source: 'hf://o/r/m.gguf'}}");
        let digests = SpecDigests::of(&spec);
        assert_eq!(
            [fingerprint(&spec), digests.pods, digests.settings],
            ["8227970821b00b9b", "26df164a503c0711", "60f93f9b563aa0cb"]
        );
    }

    #[test]
    fn only_the_model_the_engine_and_the_hardware_change_the_fingerprint() {
        let of = |fields: &str| fingerprint(&spec(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, {fields}}}")));
        assert_eq!(of("scaling: {maxReplicas: 3}, pod: {labels: {a: b}}, drainTimeout: 1s"), of(""));
        assert_ne!(of("engine: {resources: {limits: {nvidia.com/gpu: 1}}}"), of(""));
        assert_ne!(of("pod: {nodeSelector: {gpu: h100}}"), of(""));
        assert_ne!(fingerprint(&spec("{model: {source: 'hf://o/r/other.gguf'}}")), of(""));
    }
}
