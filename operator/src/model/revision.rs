//! A revision: one pod template, and the pods made from it.

use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec};
use kube::api::ObjectMeta;
use serde_json::json;
use weir_crds::{ONLY_CALLERS, REVISION_ANNOTATION, count_gpus, has_gpus};

use super::digests::digest;
use super::model_size::DISK;
use super::names::{
    ADAPTERS, ARCHITECTURE_LABEL, FINGERPRINT_ANNOTATION, KEYS_VOLUME, NODES_ANNOTATION, ONLY_CALLERS_ANNOTATION,
    RESTART_ANNOTATION, SETTINGS_VOLUME, SIDECAR, SLOTS_VARIABLE,
};

/// What a pod or a template really runs. It is read from the pod, never from the resource's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revision {
    pub hash: String,
    /// A restart makes new pods of the same template.
    pub restarted_at: Option<String>,
    /// Revisions that share it are equally fast, and share their learned rates.
    pub fingerprint: String,
    pub slots: Option<u32>,
    /// The Secret of API keys that its pods mount, or [`ONLY_CALLERS`] if they start closed without one.
    pub mounted_secret: Option<String>,
    /// Whether settings reach its pods while they run.
    pub takes_settings: bool,
    pub takes_adapters: bool,
}

impl Revision {
    pub fn of(metadata: &ObjectMeta, spec: &PodSpec) -> Self {
        let volume = |name: &str| spec.volumes.iter().flatten().find(|volume| volume.name == name);
        let sidecar = spec.init_containers.iter().flatten().find(|container| container.name == SIDECAR);
        let mut variables = sidecar.into_iter().flat_map(|sidecar| sidecar.env.iter().flatten());
        let slots = variables.find(|variable| variable.name == SLOTS_VARIABLE);
        let secret = volume(KEYS_VOLUME).and_then(|keys| keys.secret.as_ref()?.secret_name.clone());
        Self {
            hash: annotation(metadata, REVISION_ANNOTATION).unwrap_or_default().into(),
            restarted_at: annotation(metadata, RESTART_ANNOTATION).map(Into::into),
            fingerprint: annotation(metadata, FINGERPRINT_ANNOTATION).unwrap_or_default().into(),
            slots: slots.and_then(|slots| slots.value.as_ref()?.parse().ok()),
            mounted_secret: secret.or(annotation(metadata, ONLY_CALLERS_ANNOTATION).map(|_| ONLY_CALLERS.into())),
            takes_settings: volume(SETTINGS_VOLUME).is_some(),
            takes_adapters: spec.init_containers.iter().flatten().any(|container| container.name == ADAPTERS),
        }
    }

    /// As status shows it.
    pub fn name(&self) -> String {
        match &self.restarted_at {
            Some(time) => format!("{}-{:.4}", self.hash, digest(json!(time))),
            None => self.hash.clone(),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.hash == other.hash && self.restarted_at == other.restarted_at
    }

    pub fn mounts(&self, secret: &str) -> bool {
        self.mounted_secret.as_deref() == Some(secret)
    }
}

/// What decisions need to know of a pod template. The template itself stays on the Deployment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// Of the whole template, to find it again.
    pub digest: String,
    pub revision: Revision,
    /// A digest of the engine's CPU, memory and GPUs, and of the pod's disk.
    pub resources: String,
    /// A digest of which nodes it asks for.
    pub nodes: String,
    /// A digest of each.
    pub tolerations: Vec<String>,
    pub has_gpus: bool,
    /// Those of one replica, on all its nodes.
    pub gpus: u32,
}

impl Template {
    pub fn of(template: &PodTemplateSpec) -> Self {
        let engine = template.spec.as_ref().and_then(|spec| spec.containers.first());
        let resources = engine.and_then(|engine| engine.resources.clone()).unwrap_or_default();
        let pod = template.spec.as_ref();
        let helpers = pod.into_iter().flat_map(|pod| pod.init_containers.iter().flatten());
        let disk: Vec<_> = helpers.filter_map(|it| it.resources.as_ref()?.requests.as_ref()?.get(DISK)).collect();
        let node_affinity = pod.and_then(|pod| pod.affinity.as_ref()?.node_affinity.as_ref());
        let mut node_selector = pod.and_then(|pod| pod.node_selector.clone()).unwrap_or_default();
        // An old pod that selects none runs on the architecture of Weir's images all the same.
        node_selector.remove(ARCHITECTURE_LABEL);
        let parts = template.metadata.as_ref().zip(template.spec.as_ref());
        let nodes = template.metadata.as_ref().and_then(|it| annotation(it, NODES_ANNOTATION)?.parse().ok());
        Self {
            digest: digest(json!(template)),
            revision: parts.map(|(metadata, spec)| Revision::of(metadata, spec)).unwrap_or_default(),
            has_gpus: has_gpus(&resources),
            gpus: count_gpus(&resources).saturating_mul(nodes.unwrap_or(1)),
            resources: digest(json!([resources, disk])),
            tolerations: pod
                .iter()
                .flat_map(|pod| pod.tolerations.iter().flatten())
                .map(|it| digest(json!(it)))
                .collect(),
            nodes: digest(json!([node_selector, node_affinity])),
        }
    }
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(name).map(String::as_str)
}
