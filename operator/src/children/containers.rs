//! The four containers of a model pod, in the order that they start: install, fetch, sidecar, engine.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, EnvVar, Probe, ResourceRequirements, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use weir_crds::{EngineKind, InferenceService};
use weir_protocol::pod::{ADMIN_PORT, ENGINE_PORT, MODEL_DIR, PROXY_PORT};
use weir_protocol::source::{ModelSource, identity};

use super::Settings;
use super::parts::{
    before_stop, command, mount, pod_name, port, probe, restricted, secret_variable, termination_log, variable,
};
use super::presets::Preset;

pub const FETCH: &str = "fetch";
pub const SIDECAR: &str = "sidecar";
pub const ENGINE: &str = "engine";
pub const TOOLS_VOLUME: &str = "weir-tools";
pub const RUN_VOLUME: &str = "weir-run";
pub const MODEL_VOLUME: &str = "weir-model";
pub const KEYS_VOLUME: &str = "weir-keys";
pub const SHARED_MEMORY_VOLUME: &str = "weir-shm";

const KEYS_DIR: &str = "/weir/keys";
const SHARED_MEMORY_DIR: &str = "/dev/shm";
/// A stalled engine may not heed SIGTERM, and has nothing to finish.
const STALLED_GRACE_SECONDS: i64 = 10;
const TOOLS_DIR: &str = "/weir/tools";
const RUN_DIR: &str = "/weir/run";
const CONTROL_SOCKET: &str = "--control-socket=/weir/run/control.sock";
const RESOURCES_FILE: &str = "--resources-file=/weir/run/resources.json";
/// `weir-sidecar` in Weir's own image.
const OWN_PROGRAM: &[&str] = &["weir-sidecar"];
/// `weir-sidecar` in any other image, through the loader that `install` copied with it.
const INSTALLED_PROGRAM: &[&str] = &["/weir/tools/lib/weir/ld.so", "/weir/tools/bin/weir-sidecar"];

pub struct Containers<'a> {
    pub resource: &'a InferenceService,
    pub source: &'a ModelSource,
    pub settings: &'a Settings,
    pub preset: Preset,
}

impl Containers<'_> {
    pub fn install(&self) -> Container {
        Container {
            command: command(OWN_PROGRAM, &["install", "--prefix", TOOLS_DIR]),
            volume_mounts: Some(vec![mount(TOOLS_VOLUME, TOOLS_DIR, false)]),
            ..self.helper("install", Vec::new())
        }
    }

    pub fn fetch(&self) -> Container {
        let spec = &self.resource.spec;
        let mut env = vec![
            variable("WEIR_SOURCE", &spec.model.source),
            variable("WEIR_MODEL_DIR", self.model_dir().display()),
            variable("WEIR_HUB_URL", &self.settings.hub_url),
            variable("WEIR_REQUIRE_GGUF", spec.engine.kind.reads_only_gguf()),
            // With a file:// source this runs in the engine's image, whose preloads are not meant for it.
            variable("LD_PRELOAD", ""),
        ];
        env.extend(spec.model.sha256.iter().map(|sha256| variable("WEIR_SHA256", sha256)));
        env.extend(spec.model.secret_name.iter().map(|secret| secret_variable("WEIR_TOKEN", secret, "token")));
        if self.source.is_download() {
            env.push(variable("WEIR_ADMIN_LISTEN", format!("0.0.0.0:{ADMIN_PORT}")));
            if let Some(proxy) = &self.settings.download_proxy {
                env.extend(["HTTP_PROXY", "HTTPS_PROXY"].map(|name| variable(name, proxy)));
                env.push(variable("NO_PROXY", &self.settings.download_no_proxy));
            }
        }
        let helper = self.helper(FETCH, env);
        match self.source {
            // Only the engine's image and mounts show this file.
            ModelSource::File(_) => {
                let Container { image, image_pull_policy, volume_mounts, .. } = self.engine();
                Container {
                    command: command(INSTALLED_PROGRAM, &["fetch"]),
                    image,
                    image_pull_policy,
                    volume_mounts,
                    ..helper
                }
            }
            source => Container {
                command: command(OWN_PROGRAM, &["fetch"]),
                volume_mounts: Some(vec![mount(MODEL_VOLUME, MODEL_DIR, !source.is_download())]),
                ..helper
            },
        }
    }

    /// A native sidecar: it gets SIGTERM only after the engine has exited.
    pub fn sidecar(&self) -> Container {
        let spec = &self.resource.spec;
        let mut env = vec![
            variable("WEIR_UPSTREAM", format!("http://127.0.0.1:{ENGINE_PORT}")),
            variable("WEIR_LISTEN", format!("0.0.0.0:{PROXY_PORT}")),
            variable("WEIR_ADMIN_LISTEN", format!("0.0.0.0:{ADMIN_PORT}")),
            variable("WEIR_SLOTS", spec.engine.slots()),
            variable("WEIR_MAX_QUEUE", spec.queue.max_length),
            variable("WEIR_MAX_WAIT", format!("{}ms", spec.queue.max_wait.get().as_millis())),
            variable("WEIR_WARNING_LOAD_PERCENT", spec.health.warning_load_percent),
            variable("WEIR_CRITICAL_LOAD_PERCENT", spec.health.critical_load_percent),
            variable("WEIR_ENGINE", spec.engine.kind),
            variable("WEIR_MAX_PRIORITY", spec.queue.max_priority),
            variable("WEIR_STALL_TIMEOUT", format!("{}ms", spec.health.stall_timeout.get().as_millis())),
            pod_name(),
        ];
        let mut mounts = vec![mount(RUN_VOLUME, RUN_DIR, false)];
        if !spec.health.probe_callers.is_empty() {
            env.push(variable("WEIR_PROBE_CALLERS", spec.health.probe_callers.join(",")));
        }
        if spec.api_key_secret.is_some() {
            env.push(variable("WEIR_API_KEYS_DIR", KEYS_DIR));
            mounts.push(mount(KEYS_VOLUME, KEYS_DIR, true));
        }
        Container {
            command: command(OWN_PROGRAM, &["proxy", CONTROL_SOCKET, RESOURCES_FILE]),
            restart_policy: Some("Always".into()),
            ports: Some(vec![port("http", PROXY_PORT), port("admin", ADMIN_PORT)]),
            volume_mounts: Some(mounts),
            lifecycle: before_stop(command(OWN_PROGRAM, &["drain", CONTROL_SOCKET])),
            ..self.helper(SIDECAR, env)
        }
    }

    pub fn engine(&self) -> Container {
        let engine = &self.resource.spec.engine;
        let mut launch =
            command(INSTALLED_PROGRAM, &["launch", CONTROL_SOCKET, RESOURCES_FILE, "--"]).unwrap_or_default();
        launch.extend(self.preset.program.iter().filter(|_| engine.command.is_empty()).map(|&word| word.into()));
        launch.extend(engine.command.clone());
        let drain_timeout = format!("--drain-timeout={}ms", self.resource.spec.drain_timeout.get().as_millis());
        let image = engine.image.as_deref().or(self.preset.image);
        let mut mounts = vec![
            mount(TOOLS_VOLUME, TOOLS_DIR, true),
            mount(RUN_VOLUME, RUN_DIR, false),
            mount(MODEL_VOLUME, MODEL_DIR, true),
        ];
        mounts.extend(self.mounts_shared_memory().then(|| mount(SHARED_MEMORY_VOLUME, SHARED_MEMORY_DIR, false)));
        mounts.extend(self.user_mounts().cloned());
        Container {
            name: ENGINE.into(),
            image: Some(image.unwrap_or(&self.settings.server_image).into()),
            image_pull_policy: self.settings.image_pull_policy.clone().filter(|_| image.is_none()),
            command: Some(launch),
            args: Some([self.preset.args.as_slice(), &engine.args].concat()),
            env: Some(self.engine_env()),
            resources: engine.resources.as_ref().map(Into::into),
            volume_mounts: Some(mounts),
            // The kubelet cannot reach the engine on loopback, so the sidecar answers for it.
            readiness_probe: Some(probe("/readyz", 1, 2)),
            // Long enough for the sidecar to restart without taking the engine with it.
            liveness_probe: Some(Probe {
                termination_grace_period_seconds: Some(STALLED_GRACE_SECONDS),
                ..probe("/livez", 5, 4)
            }),
            lifecycle: before_stop(command(INSTALLED_PROGRAM, &["await-drain", CONTROL_SOCKET, &drain_timeout])),
            // Its last words, if it has written no reason.
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: restricted(engine.kind == EngineKind::Weir),
            ..Container::default()
        }
    }

    /// In a cache, each source has a folder. Its name must stay the same in every release, or caches would be lost.
    fn model_dir(&self) -> PathBuf {
        let (model, volume) = (&self.resource.spec.model, Path::new(MODEL_DIR));
        if model.cache_claim.is_none() {
            return volume.into();
        }
        let name = match self.source {
            ModelSource::Hub { repository, file: None, .. } => PathBuf::from(repository),
            source => source.local_path(volume),
        };
        let name = name.file_name().unwrap_or_default().to_string_lossy();
        let name: String =
            name.chars().filter(|&it| it.is_ascii_alphanumeric() || "._-".contains(it)).take(100).collect();
        volume.join(format!("{name}-{:.16}", identity(&model.source, model.sha256.as_deref())))
    }

    pub fn mounts_shared_memory(&self) -> bool {
        self.preset.needs_shared_memory
            && self.user_mounts().all(|mount| Path::new(&mount.mount_path) != SHARED_MEMORY_DIR)
    }

    fn user_mounts(&self) -> impl Iterator<Item = &VolumeMount> {
        self.resource.spec.pod.iter().flat_map(|pod| &pod.volume_mounts)
    }

    fn engine_env(&self) -> Vec<EnvVar> {
        let engine = &self.resource.spec.engine;
        let path = self.source.local_path(&self.model_dir());
        let mut fixed = vec![
            variable("WEIR_MODEL_PATH", path.display()),
            variable("WEIR_SLOTS", engine.slots()),
            termination_log(),
        ];
        fixed.extend(engine.context_length.map(|length| variable("WEIR_CONTEXT_LENGTH", length)));
        if engine.kind == EngineKind::Weir {
            fixed.extend([
                variable("WEIR_MODEL", path.display()),
                variable("WEIR_MODEL_NAME", self.resource.name_any()),
                variable("WEIR_LISTEN", format!("127.0.0.1:{ENGINE_PORT}")),
                variable("WEIR_REQUIRE_GPU", engine.gpus() > 0),
            ]);
        }
        // Spinning threads collapse beside a busy neighbour. weir-server sees to that itself.
        let no_spinning = (engine.kind != EngineKind::Weir).then_some(&("OMP_WAIT_POLICY", "passive"));
        // The pod's user has no home in most images.
        let defaults = [&("HOME", "/tmp")].into_iter().chain(no_spinning).chain(self.preset.env);
        let mut env = fixed;
        for candidate in engine.env.iter().cloned().chain(defaults.map(|(name, value)| variable(name, value))) {
            if env.iter().all(|existing| existing.name != candidate.name) {
                env.push(candidate);
            }
        }
        env
    }

    /// What Weir's own containers share.
    fn helper(&self, name: &str, mut env: Vec<EnvVar>) -> Container {
        env.push(termination_log());
        let chosen = self.resource.spec.pod.as_ref().and_then(|pod| pod.sidecar_resources.as_ref());
        let amount = |resource: &str, quantity: &str| (resource.to_owned(), Quantity(quantity.into()));
        let default = || ResourceRequirements {
            requests: Some([amount("cpu", "50m"), amount("memory", "32Mi")].into()),
            limits: Some([amount("memory", "512Mi")].into()),
            claims: None,
        };
        Container {
            name: name.into(),
            image: Some(self.settings.sidecar_image.clone()),
            image_pull_policy: self.settings.image_pull_policy.clone(),
            env: Some(env),
            resources: Some(chosen.map_or_else(default, Into::into)),
            security_context: restricted(true),
            ..Container::default()
        }
    }
}
