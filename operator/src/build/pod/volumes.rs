//! A model pod's volumes, and the user's mounts of them.

use std::path::Path;

use k8s_openapi::api::core::v1::{
    ConfigMapVolumeSource, DownwardAPIVolumeFile, DownwardAPIVolumeSource, EmptyDirVolumeSource, KeyToPath,
    ObjectFieldSelector, PersistentVolumeClaimVolumeSource, SecretVolumeSource, Volume, VolumeMount,
};
use weir_crds::InferenceServiceSpec;
use weir_protocol::source::ModelSource;

use crate::model::names::{KEYS_VOLUME, PIN_ANNOTATION, SETTINGS_ANNOTATION, SETTINGS_VOLUME};

pub const TOOLS_VOLUME: &str = "weir-tools";
pub const RUN_VOLUME: &str = "weir-run";
pub const MODEL_VOLUME: &str = "weir-model";
pub const ADAPTERS_VOLUME: &str = "weir-adapters";
pub const CREDENTIALS_VOLUME: &str = "weir-credentials";
pub const CA_VOLUME: &str = "weir-ca";
pub const CA_FILE: &str = "ca.crt";
pub const SETTINGS_FILE: &str = "settings.json";
pub const PIN_FILE: &str = "pin";
const SHARED_MEMORY_VOLUME: &str = "weir-shm";
const SHARED_MEMORY_DIR: &str = "/dev/shm";

pub struct Volumes {
    pub all: Vec<Volume>,
    /// What the engine mounts beside Weir's tools and the model.
    pub engine_mounts: Vec<VolumeMount>,
}

impl Volumes {
    pub fn new(spec: &InferenceServiceSpec, source: &ModelSource, needs_shared_memory: bool) -> Self {
        let model = match (source, &spec.model.cache_claim) {
            (ModelSource::Claim { claim, .. }, _) => claimed(claim, Some(true)),
            (_, Some(cache)) => claimed(cache, None),
            (_, None) => scratch(MODEL_VOLUME, None),
        };
        let mut volumes = Self {
            all: vec![scratch(TOOLS_VOLUME, None), scratch(RUN_VOLUME, Some("Memory")), model, settings()],
            engine_mounts: spec.pod.as_ref().map(|pod| pod.volume_mounts.clone()).unwrap_or_default(),
        };
        if let Some(secret) = &spec.api_key_secret {
            volumes.all.push(keys(secret));
        }
        if let Some(secret) = &spec.model.secret_name {
            let source = SecretVolumeSource { secret_name: Some(secret.clone()), ..Default::default() };
            volumes.all.push(Volume { name: CREDENTIALS_VOLUME.into(), secret: Some(source), ..Volume::default() });
        }
        if spec.adapters.is_some() {
            volumes.all.push(scratch(ADAPTERS_VOLUME, None));
        }
        let has_own = volumes.engine_mounts.iter().any(|mount| Path::new(&mount.mount_path) == SHARED_MEMORY_DIR);
        if needs_shared_memory && !has_own {
            volumes.all.push(scratch(SHARED_MEMORY_VOLUME, Some("Memory")));
            volumes.engine_mounts.push(super::parts::mount(SHARED_MEMORY_VOLUME, SHARED_MEMORY_DIR, false));
        }
        for volume in spec.pod.iter().flat_map(|pod| &pod.volumes) {
            volumes.add(volume.clone().into());
        }
        volumes
    }

    /// The key is named, so that the kubelet says when the ConfigMap lacks it.
    pub fn add_ca(&mut self, config_map: &str) {
        let item = KeyToPath { key: CA_FILE.into(), path: CA_FILE.into(), mode: None };
        let source = ConfigMapVolumeSource { name: config_map.into(), items: Some(vec![item]), ..Default::default() };
        self.all.push(Volume { name: CA_VOLUME.into(), config_map: Some(source), ..Volume::default() });
    }

    /// The names of the emptyDirs on the node's disk, with commas between them.
    pub fn on_local_disk(&self) -> String {
        let is_local = |volume: &&Volume| {
            volume.empty_dir.as_ref().is_some_and(|folder| folder.medium.as_deref() != Some("Memory"))
        };
        let names: Vec<_> = self.all.iter().filter(is_local).map(|volume| volume.name.as_str()).collect();
        names.join(",")
    }

    /// The kubelet never starts a pod that has two volumes for one claim, so the second's mounts go to the first.
    fn add(&mut self, volume: Volume) {
        let Some(claim) = &volume.persistent_volume_claim else { return self.all.push(volume) };
        let has_same_claim = |other: &&mut Volume| {
            other.persistent_volume_claim.as_ref().is_some_and(|other| other.claim_name == claim.claim_name)
        };
        let Some(first) = self.all.iter_mut().find(has_same_claim) else { return self.all.push(volume) };

        // Each mount stays as writable as its own volume made it. Weir's own mounts of the model say so themselves.
        let is_read_only = claim.read_only == Some(true);
        let first_was_read_only = first.persistent_volume_claim.iter().any(|claim| claim.read_only == Some(true));
        for mount in &mut self.engine_mounts {
            if (mount.name == volume.name && is_read_only) || (mount.name == first.name && first_was_read_only) {
                mount.read_only = Some(true);
            }
            if mount.name == volume.name {
                mount.name.clone_from(&first.name);
            }
        }
        if !is_read_only && let Some(claim) = &mut first.persistent_volume_claim {
            claim.read_only = None;
        }
    }
}

fn scratch(name: &str, medium: Option<&str>) -> Volume {
    let source = EmptyDirVolumeSource { medium: medium.map(Into::into), size_limit: None };
    Volume { name: name.into(), empty_dir: Some(source), ..Volume::default() }
}

fn claimed(claim: &str, read_only: Option<bool>) -> Volume {
    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.into(), read_only };
    Volume { name: MODEL_VOLUME.into(), persistent_volume_claim: Some(source), ..Volume::default() }
}

/// It is optional, because the template outlives an edit of `apiKeySecret`, and the old Secret may then be deleted.
fn keys(secret: &str) -> Volume {
    let source = SecretVolumeSource { secret_name: Some(secret.into()), optional: Some(true), ..Default::default() };
    Volume { name: KEYS_VOLUME.into(), secret: Some(source), ..Volume::default() }
}

/// The kubelet rewrites each file as soon as its annotation changes.
fn settings() -> Volume {
    let files = [(SETTINGS_FILE, SETTINGS_ANNOTATION), (PIN_FILE, PIN_ANNOTATION)].map(|(file, annotation)| {
        let field_path = format!("metadata.annotations['{annotation}']");
        let field = ObjectFieldSelector { field_path, api_version: Some("v1".into()) };
        DownwardAPIVolumeFile { path: file.into(), field_ref: Some(field), ..Default::default() }
    });
    let source = DownwardAPIVolumeSource { items: Some(files.into()), ..Default::default() };
    Volume { name: SETTINGS_VOLUME.into(), downward_api: Some(source), ..Volume::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::spec;

    /// Each claim's volume and each of the user's mounts, with "ro" if it is read-only.
    fn claims_and_mounts(model: &str, volumes: &str) -> Vec<String> {
        let mounts = "[{name: a, mountPath: /a}, {name: b, mountPath: /b}]";
        let spec = spec(&format!("{{model: {{{model}}}, pod: {{volumes: [{volumes}], volumeMounts: {mounts}}}}}"));
        let built = Volumes::new(&spec, &spec.model.source.parse().unwrap(), false);
        let access = |read_only: Option<bool>| if read_only == Some(true) { "ro" } else { "rw" };
        let claims = built.all.iter().filter_map(|volume| {
            let claim = volume.persistent_volume_claim.as_ref()?;
            Some(format!("{}={} {}", volume.name, claim.claim_name, access(claim.read_only)))
        });
        let mounts = built.engine_mounts.iter();
        claims.chain(mounts.map(|it| format!("{}={} {}", it.mount_path, it.name, access(it.read_only)))).collect()
    }

    #[test]
    fn a_claim_has_one_volume_however_often_it_is_named_and_no_mount_becomes_writable() {
        let volume = |name: &str, claim: &str, read_only: bool| {
            format!("{{name: {name}, persistentVolumeClaim: {{claimName: {claim}, readOnly: {read_only}}}}},")
        };
        assert_eq!(
            claims_and_mounts("source: 'pvc://m/x.gguf'", &(volume("a", "m", false) + &volume("b", "other", true))),
            ["weir-model=m rw", "b=other ro", "/a=weir-model rw", "/b=b rw"]
        );
        assert_eq!(
            claims_and_mounts("source: 'pvc://m/x.gguf'", &(volume("a", "m", true) + &volume("b", "m", true))),
            ["weir-model=m ro", "/a=weir-model ro", "/b=weir-model ro"]
        );
        assert_eq!(
            claims_and_mounts(
                "source: 'hf://o/r/x', cacheClaim: m",
                &(volume("a", "m", true) + &volume("b", "m", false))
            ),
            ["weir-model=m rw", "/a=weir-model ro", "/b=weir-model rw"]
        );
        assert_eq!(
            claims_and_mounts("source: 'hf://o/r/x'", &(volume("a", "data", true) + &volume("b", "data", false))),
            ["a=data rw", "/a=a ro", "/b=a rw"]
        );
    }
}
