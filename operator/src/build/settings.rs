//! The settings of a pod's sidecar.

use weir_crds::{InferenceServiceSpec, ONLY_CALLERS};
use weir_protocol::adapters::Adapter;
use weir_protocol::pod::MODEL_DIR;
use weir_protocol::settings::{Keys, Settings, TokenTarget};
use weir_protocol::source::ModelSource;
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

/// As the pod's annotation holds them. Any `kept_adapters` take the place of the spec's.
pub fn settings_text(
    resource: &Resource,
    spec: &InferenceServiceSpec,
    options: &PodOptions,
    keys: Keys,
    kept_adapters: Option<&[Adapter]>,
) -> String {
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
        adapters: kept_adapters.map_or_else(|| adapters(spec), Into::into),
        token_target: token_target(spec),
    };
    serde_json::json!(settings).to_string()
}

fn token_target(spec: &InferenceServiceSpec) -> Option<TokenTarget> {
    let target = &spec.scaling.as_ref()?.target;
    TokenTarget::new(target.time_between_tokens.as_ref()?.get(), target.attainment_percent / 100.0)
}

pub fn adapters(spec: &InferenceServiceSpec) -> Vec<Adapter> {
    spec.adapters().iter().map(|adapter| as_the_pod_sees(adapter, spec)).collect()
}

/// An adapter on a claim becomes a path in the engine's container. If that lacks the claim, the pod reports so.
fn as_the_pod_sees(adapter: &weir_crds::Adapter, spec: &InferenceServiceSpec) -> Adapter {
    let path = match adapter.source.parse() {
        Ok(ModelSource::Claim { claim, path }) => mount_of(&claim, spec).map(|mount| format!("file://{mount}/{path}")),
        _ => None,
    };
    Adapter { name: adapter.name.clone(), source: path.unwrap_or_else(|| adapter.source.clone()) }
}

fn mount_of<'a>(claim: &str, spec: &'a InferenceServiceSpec) -> Option<&'a str> {
    if matches!(spec.model.source.parse(), Ok(ModelSource::Claim { claim: own, .. }) if own == claim) {
        return Some(MODEL_DIR);
    }
    let pod = spec.pod.as_ref()?;
    let volume = pod.volumes.iter().find(|it| it.persistent_volume_claim.iter().any(|it| it.claim_name == claim))?;
    let mount = pod.volume_mounts.iter().find(|mount| mount.name == volume.name && mount.sub_path.is_none())?;
    Some(mount.mount_path.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_on_a_claim_is_found_where_the_engine_mounts_that() {
        let spec = crate::testing::spec(
            "{model: {source: 'pvc://base/m'},
              pod: {volumes: [{name: v, persistentVolumeClaim: {claimName: tuned}}], volumeMounts: [{name: v, mountPath: /t/}]},
              adapters: [{name: a, source: 'pvc://base/a'}, {name: b, source: 'pvc://tuned/b'}, {name: c, source: 'pvc://other/c'}]}",
        );
        let sources: Vec<_> = spec.adapters().iter().map(|adapter| as_the_pod_sees(adapter, &spec).source).collect();
        assert_eq!(sources, ["file:///weir/model/a", "file:///t/b", "pvc://other/c"]);
    }
}
