//! The pod template that a spec asks for.

use k8s_openapi::api::core::v1::{
    PodReadinessGate, PodSchedulingGate, PodSecurityContext, PodSpec, PodTemplateSpec, SeccompProfile,
};
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use weir_crds::{Gpus, InferenceServiceSpec, REVISION_ANNOTATION};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::settings::Keys;
use weir_protocol::source::ModelSource;

use super::containers::Containers;
use super::spread;
use super::volumes::Volumes;
use crate::build::settings::{own_keys, settings_text};
use crate::build::{engines, meta};
use crate::model::digests::{digest, fingerprint};
use crate::model::installation::PodOptions;
use crate::model::names::{
    ARCHITECTURE_LABEL, ENGINE, FINGERPRINT_ANNOTATION, GROUP_GATE, KEYS_LABEL_PREFIX, NODES_ANNOTATION,
    ONLY_CALLERS_ANNOTATION, PIN_ANNOTATION, SETTINGS_ANNOTATION,
};
use crate::model::resource::Resource;
use crate::model::stored_record::MAX_TEMPLATE_BYTES;

const DEFAULT_USER: i64 = 65532;
/// cluster-autoscaler keeps a node for as long as a pod there has an emptyDir on disk that this does not list.
const SAFE_TO_EVICT_ANNOTATION: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// For endpoints to drop the pod and for the engine to exit, on top of the drain.
const GRACE_MARGIN_SECONDS: u64 = 10;

/// Its pods start with the spec's settings and mount its Secret of keys. Neither counts in the revision's hash.
///
/// `disk` is the bytes to request of the node for the model.
pub fn pod_template(
    resource: &Resource,
    spec: &InferenceServiceSpec,
    options: &PodOptions,
    disk: Option<u64>,
) -> Result<PodTemplateSpec, Failure> {
    let source: ModelSource = (spec.model.source.parse())
        .map_err(|error| Failure::new(Reason::InvalidSpec, format!("Correct model.source: {error}.")))?;
    check_architecture(spec, options)?;
    let keyless = InferenceServiceSpec { api_key_secret: None, ..spec.clone() };
    let hash = digest(json!(without_settings(resource, &keyless, &source, options, disk)));
    let keys = spec.key_source().map_or(Keys::Open, own_keys);

    let mut template = without_settings(resource, spec, &source, options, disk);
    let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
    annotations.insert(REVISION_ANNOTATION.into(), hash);
    annotations.remove(ONLY_CALLERS_ANNOTATION);
    if keys == Keys::Callers {
        annotations.insert(ONLY_CALLERS_ANNOTATION.into(), "true".into());
    }
    annotations.insert(SETTINGS_ANNOTATION.into(), settings_text(resource, spec, options, keys, None));
    check_size(&template, spec)?;
    Ok(template)
}

fn check_architecture(spec: &InferenceServiceSpec, options: &PodOptions) -> Result<(), Failure> {
    let asked = spec.pod.as_ref().and_then(|pod| pod.node_selector.as_ref()?.get(ARCHITECTURE_LABEL));
    match asked.zip(options.architecture.as_ref()) {
        Some((asked, built)) if asked != built => Err(Failure::new(
            Reason::InvalidSpec,
            format!(
                "pod.nodeSelector asks for {asked}, and Weir's images are for {built}. See the chart's image.architecture."
            ),
        )),
        _ => Ok(()),
    }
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
    disk: Option<u64>,
) -> PodTemplateSpec {
    let gpus = Gpus::of(spec);
    let preset = engines::preset(&resource.name, spec);
    // NVIDIA's device plugin mounts the /dev/shm of the MPS daemon, which one of ours would hide.
    let mut volumes = Volumes::new(spec, source, preset.needs_shared_memory && gpus != Gpus::Mps);
    let ca = options.download_ca_config_map.as_ref().filter(|_| source.is_download() || spec.adapters.is_some());
    if let Some(config_map) = ca {
        volumes.add_ca(config_map);
    }
    let containers = Containers {
        namespace: &resource.namespace,
        name: &resource.name,
        spec,
        source,
        options,
        preset: &preset,
        engine_mounts: &volumes.engine_mounts,
        has_ca: ca.is_some(),
        disk,
    };
    let mut pod = spec.pod.clone().unwrap_or_default();
    pod.labels.extend(meta::labels(resource));
    pod.labels.retain(|name, _| !name.starts_with(KEYS_LABEL_PREFIX));
    pod.annotations.entry("kubectl.kubernetes.io/default-container".into()).or_insert(ENGINE.into());
    pod.annotations.insert(FINGERPRINT_ANNOTATION.into(), fingerprint(spec));
    pod.annotations.entry(SAFE_TO_EVICT_ANNOTATION.into()).or_insert_with(|| volumes.on_local_disk());
    let is_group = spec.engine.nodes() > 1;
    pod.annotations.remove(PIN_ANNOTATION);
    pod.annotations.remove(NODES_ANNOTATION);
    if is_group {
        pod.annotations.insert(NODES_ANNOTATION.into(), spec.engine.nodes().to_string());
    }
    spread::add_default(&mut pod, meta::label_selector(resource));
    if let Some(architecture) = &options.architecture {
        pod.node_selector.get_or_insert_default().insert(ARCHITECTURE_LABEL.into(), architecture.clone());
    }
    let claims: Vec<_> = spec.engine.resource_claims.iter().cloned().map(Into::into).collect();
    let helpers = [containers.install(), containers.fetch(), containers.sidecar()];
    let pod_spec = PodSpec {
        init_containers: Some(helpers.into_iter().chain(containers.adapters()).collect()),
        containers: vec![containers.engine()],
        volumes: Some(volumes.all.clone()),
        resource_claims: Some(claims).filter(|claims| !claims.is_empty()),
        security_context: Some(security_context(spec, options)),
        automount_service_account_token: Some(false),
        // A Service named `weir-…` would otherwise set WEIR_… variables.
        enable_service_links: Some(false),
        termination_grace_period_seconds: (spec.drain_timeout.get().as_secs() + GRACE_MARGIN_SECONDS).try_into().ok(),
        scheduling_gates: is_group.then(|| vec![PodSchedulingGate { name: GROUP_GATE.into() }]),
        readiness_gates: is_group.then(|| vec![PodReadinessGate { condition_type: GROUP_GATE.into() }]),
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

fn security_context(spec: &InferenceServiceSpec, options: &PodOptions) -> PodSecurityContext {
    let default_user = if options.no_fixed_user { None } else { Some(DEFAULT_USER) };
    let user = spec.pod.as_ref().and_then(|pod| pod.run_as_user).or(default_user);
    let has_cache = spec.model.cache_claim.is_some();
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: user,
        run_as_group: user,
        // A new volume belongs to root.
        fs_group: user.filter(|_| has_cache),
        fs_group_change_policy: has_cache.then(|| "OnRootMismatch".into()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
        ..PodSecurityContext::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::revision::Template;
    use crate::testing::{installation, resource};

    fn built(spec: &str) -> Value {
        built_with(spec, &installation().pods)
    }

    fn built_with(spec: &str, options: &PodOptions) -> Value {
        let resource = resource(spec);
        json!(pod_template(&resource, resource.spec.as_ref().unwrap(), options, None).unwrap())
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
                (container.to_string().contains("weir-credentials"), container.to_string().contains("nvidia.com/gpu"))
            })
            .collect();
        assert_eq!(grants, [(false, false), (true, false), (false, false), (false, true)]);
        assert_eq!(variable(&pod["containers"][0], "WEIR_REQUIRE_GPU")["value"], "true");
    }

    #[test]
    fn an_engine_may_write_only_to_the_kernels_of_its_own_service_and_settings() {
        let writable = |engine: &str| {
            let spec = format!("{{model: {{source: 'hf://o/r', cacheClaim: c}}, engine: {{kind: vllm, {engine}}}}}");
            let engine = built(&spec)["spec"]["containers"][0].take();
            assert_eq!(variable(&engine, "VLLM_CACHE_ROOT")["value"], "/weir/kernels/vllm_cache_root");
            let mut mounts = engine["volumeMounts"].as_array().unwrap().clone();
            mounts.retain(|mount| mount["name"] == "weir-model" && mount["readOnly"] != true);
            let [mount] = &mounts[..] else { panic!("{mounts:?}") };
            mount["subPath"].as_str().unwrap().to_owned()
        };
        assert!(writable("").starts_with(".kernels/team/chat/"));
        assert_ne!(writable(""), writable("image: other"));
    }

    #[test]
    fn a_proxy_with_a_password_reaches_the_fetch_from_a_secret() {
        let options = PodOptions { download_proxy_secret: Some("proxy".into()), ..installation().pods };
        let template = built_with("{model: {source: 'hf://o/r/m.gguf'}}", &options);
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

    #[test]
    fn the_fetch_and_the_sidecar_listen_on_both_families() {
        let helpers = built("{model: {source: 'hf://o/r/m.gguf'}}")["spec"]["initContainers"].take();
        assert_eq!(variable(&helpers[1], "WEIR_ADMIN_LISTEN")["value"], "[::]:9090");
        assert_eq!(variable(&helpers[2], "WEIR_ADMIN_LISTEN")["value"], "[::]:9090");
        assert_eq!(variable(&helpers[2], "WEIR_LISTEN")["value"], "[::]:8080");
    }

    #[test]
    fn on_openshift_a_pod_names_no_user_or_group_unless_its_spec_does() {
        let ids = |no_fixed_user: bool, pod: &str| {
            let spec = format!("{{model: {{source: 'hf://o/r/m.gguf', cacheClaim: c}}, pod: {{{pod}}}}}");
            let template = built_with(&spec, &PodOptions { no_fixed_user, ..installation().pods });
            let context = &template["spec"]["securityContext"];
            assert_eq!(context["runAsNonRoot"], true);
            ["runAsUser", "runAsGroup", "fsGroup"].map(|field| context[field].as_i64())
        };
        assert_eq!(ids(false, ""), [Some(65532); 3]);
        assert_eq!(ids(true, ""), [None; 3]);
        assert_eq!(ids(true, "runAsUser: 1234"), [Some(1234); 3]);
    }

    #[test]
    fn a_private_ca_is_mounted_only_for_a_download() {
        let options = PodOptions { download_ca_config_map: Some("corp".into()), ..installation().pods };
        let pod = built_with("{model: {source: 'hf://o/r/m.gguf'}}", &options)["spec"].take();
        let fetch = &pod["initContainers"][1];
        assert_eq!(variable(fetch, "WEIR_CA_FILE")["value"], "/weir/ca/ca.crt");
        assert_eq!(fetch["volumeMounts"][2], json!({"name": "weir-ca", "mountPath": "/weir/ca", "readOnly": true}));
        let source = json!({"name": "corp", "items": [{"key": "ca.crt", "path": "ca.crt"}]});
        assert!(pod["volumes"].as_array().unwrap().contains(&json!({"name": "weir-ca", "configMap": source})));

        let local = "{model: {source: 'pvc://models/m.gguf'}}";
        assert_eq!(built_with(local, &options), built(local));
    }

    #[test]
    fn replicas_prefer_different_nodes_and_zones_unless_the_spec_places_them() {
        let with =
            |pod: &str| built(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, pod: {{{pod}}}}}"))["spec"].take();
        let replicas = json!({"matchLabels": {"serving.weir.dev/service": "chat"}});
        let over_nodes = json!({
            "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": replicas, "matchLabelKeys": ["pod-template-hash"],
        });
        let zone = json!({"topologyKey": "topology.kubernetes.io/zone", "labelSelector": replicas});
        let over_zones =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": zone}]});
        let pod = with("affinity: {nodeAffinity: {}}");
        assert_eq!(pod["topologySpreadConstraints"], json!([over_nodes]));
        assert_eq!(pod["affinity"], json!({"nodeAffinity": {}, "podAntiAffinity": over_zones}));

        for own in ["topologySpreadConstraints: []", "affinity: {podAffinity: {}}", "affinity: {podAntiAffinity: {}}"] {
            let pod = with(own).to_string();
            assert!(!pod.contains("topologyKey"), "{own}: {pod}");
        }
    }

    #[test]
    fn cluster_autoscaler_may_discard_every_empty_dir_on_disk_unless_the_spec_says_otherwise() {
        let listed = |model: &str, pod: &str| {
            let spec = format!("{{model: {{source: 'hf://o/r/m.gguf', {model}}}, pod: {{{pod}}}}}");
            built(&spec)["metadata"]["annotations"][SAFE_TO_EVICT_ANNOTATION].take()
        };
        assert_eq!(listed("", ""), "weir-tools,weir-model");
        assert_eq!(listed("cacheClaim: c", "volumes: [{name: tmp, emptyDir: {}}]"), "weir-tools,tmp");
        assert_eq!(listed("", &format!("annotations: {{{SAFE_TO_EVICT_ANNOTATION}: ''}}")), "");
    }

    #[test]
    fn the_shared_memory_of_mps_is_not_hidden() {
        let has_own = |strategy: &str| {
            let template = built(&format!(
                "{{model: {{source: 'hf://o/r'}}, engine: {{kind: vllm, resources: {{limits: {{nvidia.com/gpu: 1}}}}}},
                  pod: {{nodeSelector: {{nvidia.com/gpu.sharing-strategy: {strategy}}}}}}}"
            ));
            template.to_string().contains("/dev/shm")
        };
        assert!(has_own("time-slicing"));
        assert!(!has_own("mps"));
    }

    #[test]
    fn a_claim_goes_to_the_engine_alone_which_must_then_find_a_gpu() {
        let template = built(
            "{model: {source: 'hf://o/r/m.gguf'}, engine: {resourceClaims: [{name: gpu, resourceClaimTemplateName: h100}]}}",
        );
        let pod = &template["spec"];
        assert_eq!(pod["resourceClaims"], json!([{"name": "gpu", "resourceClaimTemplateName": "h100"}]));
        assert_eq!(pod["containers"][0]["resources"], json!({"claims": [{"name": "gpu"}]}));
        assert!(!pod["initContainers"].to_string().contains("claims"));
        assert_eq!(variable(&pod["containers"][0], "WEIR_REQUIRE_GPU")["value"], "true");
        assert!(Template::of(&serde_json::from_value(template).unwrap()).has_gpus);
    }

    #[test]
    fn a_pod_selects_the_architecture_of_weirs_images_and_still_fits_the_nodes_of_one_that_did_not() {
        let build = |architecture: Option<&str>, selector: &str| {
            let resource = resource(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, pod: {{{selector}}}}}"));
            let options = PodOptions { architecture: architecture.map(Into::into), ..installation().pods };
            pod_template(&resource, resource.spec.as_ref().unwrap(), &options, None)
        };
        for selector in ["", "nodeSelector: {pool: gpu}"] {
            let pinned = build(Some("amd64"), selector).unwrap();
            assert_eq!(json!(pinned)["spec"]["nodeSelector"][ARCHITECTURE_LABEL], "amd64");
            assert_eq!(Template::of(&pinned).nodes, Template::of(&build(None, selector).unwrap()).nodes);
        }
        let on_arm = "nodeSelector: {kubernetes.io/arch: arm64}";
        assert!(build(Some("amd64"), on_arm).unwrap_err().message.contains("image.architecture"));
        assert!(build(None, on_arm).is_ok());
    }
}
