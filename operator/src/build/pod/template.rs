//! The pod template that a spec asks for.

use k8s_openapi::api::core::v1::{PodSecurityContext, PodSpec, PodTemplateSpec, SeccompProfile};
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use weir_crds::InferenceServiceSpec;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::settings::Keys;
use weir_protocol::source::ModelSource;

use super::containers::Containers;
use super::volumes::Volumes;
use crate::build::settings::settings_text;
use crate::build::{engines, meta};
use crate::model::digests::{digest, fingerprint};
use crate::model::installation::PodOptions;
use crate::model::names::{
    ENGINE, FINGERPRINT_ANNOTATION, KEYS_LABEL_PREFIX, REVISION_ANNOTATION, SETTINGS_ANNOTATION,
};
use crate::model::resource::Resource;
use crate::model::stored_record::MAX_TEMPLATE_BYTES;

const DEFAULT_USER: i64 = 65532;
/// For endpoints to drop the pod and for the engine to exit, on top of the drain.
const GRACE_MARGIN_SECONDS: u64 = 10;

/// Its pods start with the spec's settings and mount its Secret of keys. Neither counts in the revision's hash.
pub fn pod_template(
    resource: &Resource,
    spec: &InferenceServiceSpec,
    options: &PodOptions,
) -> Result<PodTemplateSpec, Failure> {
    let source: ModelSource = (spec.model.source.parse())
        .map_err(|error| Failure::new(Reason::InvalidSpec, format!("Correct model.source: {error}.")))?;
    let keyless = InferenceServiceSpec { api_key_secret: None, ..spec.clone() };
    let hash = digest(json!(without_settings(resource, &keyless, &source, options)));
    let keys = if spec.api_key_secret.is_some() { Keys::Mounted } else { Keys::Open };

    let mut template = without_settings(resource, spec, &source, options);
    let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
    annotations.insert(REVISION_ANNOTATION.into(), hash);
    annotations.insert(SETTINGS_ANNOTATION.into(), settings_text(resource, spec, options, keys));
    check_size(&template, spec)?;
    Ok(template)
}

fn check_size(template: &PodTemplateSpec, spec: &InferenceServiceSpec) -> Result<(), Failure> {
    let bytes = json!(template).to_string().len();
    if bytes <= MAX_TEMPLATE_BYTES {
        return Ok(());
    }
    let parts = json!({"engine": spec.engine, "pod": spec.pod});
    let size = |value: &Value| value.to_string().len();
    let fields = ["engine", "pod"].into_iter().flat_map(|part| {
        let fields = parts[part].as_object().into_iter().flatten();
        fields.map(move |(name, value)| (size(value), format!("{part}.{name}")))
    });
    let largest = fields.max().map(|(_, field)| field).unwrap_or_default();
    let message = format!(
        "Shorten {largest}: a pod would take {} KiB, and the limit is {} KiB. Large text can go in a ConfigMap.",
        bytes.div_ceil(1024),
        MAX_TEMPLATE_BYTES / 1024
    );
    Err(Failure::new(Reason::InvalidSpec, message))
}

fn without_settings(
    resource: &Resource,
    spec: &InferenceServiceSpec,
    source: &ModelSource,
    options: &PodOptions,
) -> PodTemplateSpec {
    let preset = engines::preset(&resource.name, &spec.engine);
    let volumes = Volumes::new(spec, source, preset.needs_shared_memory);
    let containers = Containers {
        name: &resource.name,
        spec,
        source,
        options,
        preset: &preset,
        engine_mounts: &volumes.engine_mounts,
    };
    let mut pod = spec.pod.clone().unwrap_or_default();
    pod.labels.extend(meta::labels(resource));
    pod.labels.retain(|name, _| !name.starts_with(KEYS_LABEL_PREFIX));
    pod.annotations.entry("kubectl.kubernetes.io/default-container".into()).or_insert(ENGINE.into());
    pod.annotations.insert(FINGERPRINT_ANNOTATION.into(), fingerprint(spec));
    let user = pod.run_as_user.unwrap_or(DEFAULT_USER);
    let has_cache = spec.model.cache_claim.is_some();
    let pod_spec = PodSpec {
        init_containers: Some(vec![containers.install(), containers.fetch(), containers.sidecar()]),
        containers: vec![containers.engine()],
        volumes: Some(volumes.all.clone()),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(user),
            run_as_group: Some(user),
            // A new volume belongs to root.
            fs_group: has_cache.then_some(user),
            fs_group_change_policy: has_cache.then(|| "OnRootMismatch".into()),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            ..PodSecurityContext::default()
        }),
        automount_service_account_token: Some(false),
        // A Service named `weir-…` would otherwise set WEIR_… variables.
        enable_service_links: Some(false),
        termination_grace_period_seconds: (spec.drain_timeout.get().as_secs() + GRACE_MARGIN_SECONDS).try_into().ok(),
        node_selector: pod.node_selector,
        tolerations: pod.tolerations,
        affinity: pod.affinity,
        topology_spread_constraints: pod.topology_spread_constraints,
        priority_class_name: pod.priority_class_name,
        runtime_class_name: pod.runtime_class_name,
        image_pull_secrets: pod.image_pull_secrets,
        service_account_name: pod.service_account_name,
        ..PodSpec::default()
    };
    let metadata = ObjectMeta { labels: Some(pod.labels), annotations: Some(pod.annotations), ..ObjectMeta::default() };
    PodTemplateSpec { metadata: Some(metadata), spec: Some(pod_spec) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{installation, resource};

    fn built(spec: &str) -> Value {
        let resource = resource(spec);
        json!(pod_template(&resource, resource.spec.as_ref().unwrap(), &installation().pods).unwrap())
    }

    fn variable<'a>(container: &'a Value, name: &str) -> &'a Value {
        container["env"].as_array().unwrap().iter().find(|variable| variable["name"] == name).unwrap_or(&Value::Null)
    }

    #[test]
    fn the_count_and_the_scaling_settings_never_touch_the_template() {
        let plain = built("{model: {source: 'hf://o/r/m.gguf'}}");
        assert_eq!(built("{model: {source: 'hf://o/r/m.gguf'}, replicas: 5, scaling: {maxReplicas: 9}}"), plain);
    }

    #[test]
    fn a_user_cannot_replace_the_service_label_or_the_model_path() {
        let template = built(
            "{model: {source: 'hf://o/r/$(HOME).gguf'}, pod: {labels: {serving.weir.dev/service: other, team: a}},
              engine: {env: [{name: WEIR_MODEL_PATH, value: /etc}]}}",
        );
        assert_eq!(template["metadata"]["labels"]["serving.weir.dev/service"], "chat");
        assert_eq!(template["metadata"]["labels"]["team"], "a");
        assert_eq!(
            variable(&template["spec"]["containers"][0], "WEIR_MODEL_PATH")["value"],
            "/weir/model/$$(HOME).gguf"
        );
    }

    #[test]
    fn vllm_gets_shared_memory_unless_the_user_mounts_some() {
        let shared_memory = |pod: &str| {
            let template = built(&format!("{{model: {{source: 'hf://o/r'}}, engine: {{kind: vllm}}, pod: {{{pod}}}}}"));
            let mounts = template["spec"]["containers"][0]["volumeMounts"].as_array().unwrap().iter();
            mounts
                .filter(|mount| mount.to_string().contains("/dev/shm"))
                .map(|mount| mount["name"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(shared_memory(""), ["weir-shm"]);
        assert_eq!(shared_memory("volumeMounts: [{name: mine, mountPath: /dev/shm/}]"), ["mine"]);
    }

    #[test]
    fn only_the_fetch_gets_the_token_and_only_the_engine_the_gpu() {
        let template = built(
            "{model: {source: 'hf://o/r/m.gguf', secretName: hub}, engine: {resources: {limits: {nvidia.com/gpu: 1}}}}",
        );
        let pod = &template["spec"];
        let all = [0, 1, 2].map(|index| &pod["initContainers"][index]).into_iter().chain([&pod["containers"][0]]);
        assert!(!template.to_string().contains("NVIDIA_VISIBLE_DEVICES"));
        let grants: Vec<_> = all
            .map(|container| {
                (container.to_string().contains("secretKeyRef"), container.to_string().contains("nvidia.com/gpu"))
            })
            .collect();
        assert_eq!(grants, [(false, false), (true, false), (false, false), (false, true)]);
        assert_eq!(variable(&pod["containers"][0], "WEIR_REQUIRE_GPU")["value"], "true");
    }

    #[test]
    fn a_proxy_with_a_password_reaches_the_fetch_from_a_secret() {
        let resource = resource("{model: {source: 'hf://o/r/m.gguf'}}");
        let options = PodOptions { download_proxy_secret: Some("proxy".into()), ..installation().pods };
        let template = json!(pod_template(&resource, resource.spec.as_ref().unwrap(), &options).unwrap());
        let proxy = variable(&template["spec"]["initContainers"][1], "WEIR_PROXY");
        assert_eq!(proxy["valueFrom"]["secretKeyRef"], json!({"name": "proxy", "key": "url"}));
    }

    #[test]
    fn a_cached_model_has_a_folder_of_its_own_that_no_release_may_rename() {
        let path = |model: &str| {
            let pod = built(&format!("{{model: {{{model}, cacheClaim: models}}}}"))["spec"].take();
            variable(&pod["containers"][0], "WEIR_MODEL_PATH")["value"].clone()
        };
        assert_eq!(path("source: 'hf://o/r/m.gguf'"), "/weir/model/m.gguf-75a62343fad3c11d/m.gguf");
        assert_ne!(path("source: 'hf://o/r/m.gguf'"), path("source: 'hf://o/r@v2/m.gguf'"));
    }

    #[test]
    fn what_reaches_running_sidecars_is_no_part_of_the_revision() {
        let revision = |fields: &str| {
            let template = built(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, {fields}}}"));
            template["metadata"]["annotations"][REVISION_ANNOTATION].as_str().unwrap().to_owned()
        };
        assert_eq!(revision("queue: {maxLength: 1}, health: {stallTimeout: 9s}, apiKeySecret: keys"), revision(""));
        assert_ne!(revision("engine: {slots: 2}"), revision(""));
    }

    #[test]
    fn a_silent_sidecar_fails_its_own_liveness_probe_and_none_of_the_engine() {
        let pod = built("{model: {source: 'hf://o/r/m.gguf'}}")["spec"].take();
        assert_eq!(pod["initContainers"][2]["livenessProbe"]["httpGet"]["path"], "/report");
        assert_eq!(pod["containers"][0]["livenessProbe"], Value::Null);
    }

    #[test]
    fn a_user_cannot_label_a_pod_as_one_that_checks_keys() {
        let template =
            built("{model: {source: 'hf://o/r/m.gguf'}, pod: {labels: {keys.serving.weir.dev/x: enforced}}}");
        assert_eq!(template["metadata"]["labels"]["keys.serving.weir.dev/x"], Value::Null);
    }
}
