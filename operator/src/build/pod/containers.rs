//! The containers of a model pod, in the order that they start: install, fetch, sidecar, any adapters, engine.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, EnvVar, Probe, ResourceRequirements, VolumeMount};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use weir_crds::{EngineKind, Gpus, InferenceServiceSpec, REVISION_ANNOTATION};
use weir_protocol::pod::{ADMIN_PORT, ENGINE_PORT, MODEL_DIR, PROXY_PORT, REPORT_ROUTE};
use weir_protocol::source::{KERNELS_FOLDER, ModelSource, identity};

use super::parts::{
    before_stop, command, memory_limit, mount, pod_field, port, probe, restricted, secret_variable, termination_log,
    variable,
};
use super::volumes::{
    ADAPTERS_VOLUME, CA_FILE, CA_VOLUME, CREDENTIALS_VOLUME, MODEL_VOLUME, PIN_FILE, RUN_VOLUME, SETTINGS_FILE,
    TOOLS_VOLUME,
};
use crate::build::engines::preset::Preset;
use crate::model::digests::fingerprint;
use crate::model::installation::PodOptions;
use crate::model::model_size::DISK;
use crate::model::names::{
    ADAPTERS, ENGINE, FETCH, KEYS_VOLUME, KIND_VARIABLE, LEADER_VARIABLE, PIN_FILE_VARIABLE, RANK_VARIABLE,
    SETTINGS_VOLUME, SIDECAR, SLOTS_VARIABLE, SOURCE_VARIABLE,
};

/// A sidecar that hangs heeds neither its hook nor SIGTERM.
const HUNG_GRACE_SECONDS: i64 = 1;
const POD_ADDRESS: &str = "status.podIP";
const ADAPTERS_DIR: &str = "/weir/adapters";
const CREDENTIALS_DIR: &str = "/weir/credentials";
const KERNELS_DIR: &str = "/weir/kernels";
const CA_DIR: &str = "/weir/ca";
const KEYS_DIR: &str = "/weir/keys";
const SETTINGS_DIR: &str = "/weir/settings";
const TOOLS_DIR: &str = "/weir/tools";
const RUN_DIR: &str = "/weir/run";
const CONTROL_SOCKET: &str = "--control-socket=/weir/run/control.sock";
const RESOURCES_FILE: &str = "--resources-file=/weir/run/resources.json";
/// `weir-sidecar` in Weir's own image.
const OWN_PROGRAM: &[&str] = &["weir-sidecar"];
/// `weir-sidecar` in any other image, through the loader that `install` copied with it.
const INSTALLED_PROGRAM: &[&str] = &["/weir/tools/lib/weir/ld.so", "/weir/tools/bin/weir-sidecar"];

pub struct Containers<'a> {
    /// These two are the service's.
    pub namespace: &'a str,
    pub name: &'a str,
    pub spec: &'a InferenceServiceSpec,
    pub source: &'a ModelSource,
    pub options: &'a PodOptions,
    pub preset: &'a Preset,
    pub engine_mounts: &'a [VolumeMount],
    /// Whether the pod has the volume of a private CA.
    pub has_ca: bool,
    /// The bytes of the node's disk that the model takes.
    pub disk: Option<u64>,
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
        let spec = self.spec;
        let mut env = vec![
            variable(SOURCE_VARIABLE, &spec.model.source),
            variable("WEIR_MODEL_DIR", self.model_dir().display()),
            variable("WEIR_REQUIRE_GGUF", spec.engine.kind.reads_only_gguf()),
            // With a file:// source this runs in the engine's image, whose preloads are not meant for it.
            variable("LD_PRELOAD", ""),
        ];
        env.extend(spec.model.sha256.iter().map(|sha256| variable("WEIR_SHA256", sha256)));
        let mut mounts = vec![mount(MODEL_VOLUME, MODEL_DIR, !self.source.is_download())];
        if self.source.is_download() {
            env.push(variable("WEIR_ADMIN_LISTEN", format!("[::]:{ADMIN_PORT}")));
            env.push(variable("WEIR_PREFER_SAFETENSORS", self.preset.prefers_safetensors));
            env.extend(
                self.kernels_folder().map(|folder| variable("WEIR_KERNELS_DIR", format!("{MODEL_DIR}/{folder}"))),
            );
            // A cache or a checksum already gives every pod the same bytes.
            if spec.model.cache_claim.is_none() && spec.model.sha256.is_none() {
                env.push(variable(PIN_FILE_VARIABLE, format!("{SETTINGS_DIR}/{PIN_FILE}")));
                mounts.push(mount(SETTINGS_VOLUME, SETTINGS_DIR, true));
            }
            self.add_download_access(&mut env, &mut mounts);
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
            _ => Container { command: command(OWN_PROGRAM, &["fetch"]), volume_mounts: Some(mounts), ..helper },
        }
    }

    /// What the two containers that download need, and no other gets.
    fn add_download_access(&self, env: &mut Vec<EnvVar>, mounts: &mut Vec<VolumeMount>) {
        env.push(variable("WEIR_HUB_URL", &self.options.hub_url));
        if let Some(proxy) = self.download_proxy() {
            env.push(proxy);
            env.push(variable("NO_PROXY", &self.options.download_no_proxy));
        }
        if self.spec.model.secret_name.is_some() {
            env.push(variable("WEIR_CREDENTIALS_DIR", CREDENTIALS_DIR));
            mounts.push(mount(CREDENTIALS_VOLUME, CREDENTIALS_DIR, true));
        }
        if self.has_ca {
            env.push(variable("WEIR_CA_FILE", format!("{CA_DIR}/{CA_FILE}")));
            mounts.push(mount(CA_VOLUME, CA_DIR, true));
        }
    }

    /// Downloads the adapters of the settings, for as long as the pod runs. It is apart from the sidecar, which reads
    /// clients' requests and so holds no credentials.
    pub fn adapters(&self) -> Option<Container> {
        self.spec.adapters.as_ref()?;
        let mut env = vec![
            variable(SOURCE_VARIABLE, &self.spec.model.source),
            variable("WEIR_ADAPTERS_DIR", ADAPTERS_DIR),
            variable("WEIR_SETTINGS_FILE", format!("{SETTINGS_DIR}/{SETTINGS_FILE}")),
        ];
        let mut mounts = vec![mount(ADAPTERS_VOLUME, ADAPTERS_DIR, false), mount(SETTINGS_VOLUME, SETTINGS_DIR, true)];
        self.add_download_access(&mut env, &mut mounts);
        Some(Container {
            command: command(OWN_PROGRAM, &["fetch-adapters"]),
            restart_policy: Some("Always".into()),
            volume_mounts: Some(mounts),
            ..self.helper(ADAPTERS, env)
        })
    }

    /// Within the model's volume. Kernels are programs, so an engine may write only to those of its own service.
    fn kernels_folder(&self) -> Option<String> {
        (self.source.is_download() && !self.preset.kernel_variables.is_empty())
            .then(|| format!("{KERNELS_FOLDER}/{}/{}/{}", self.namespace, self.name, fingerprint(self.spec)))
    }

    fn download_proxy(&self) -> Option<EnvVar> {
        match &self.options.download_proxy_secret {
            Some(secret) => Some(secret_variable("WEIR_PROXY", secret, "url")),
            None => self.options.download_proxy.as_ref().map(|url| variable("WEIR_PROXY", url)),
        }
    }

    /// A native sidecar: it gets SIGTERM only after the engine has exited.
    pub fn sidecar(&self) -> Container {
        let spec = self.spec;
        let mut env = vec![
            variable("WEIR_UPSTREAM", format!("http://127.0.0.1:{ENGINE_PORT}")),
            variable("WEIR_LISTEN", format!("[::]:{PROXY_PORT}")),
            variable("WEIR_ADMIN_LISTEN", format!("[::]:{ADMIN_PORT}")),
            variable(SLOTS_VARIABLE, spec.engine.slots()),
            variable(KIND_VARIABLE, spec.engine.kind),
            variable("WEIR_SETTINGS_FILE", format!("{SETTINGS_DIR}/{SETTINGS_FILE}")),
            pod_field("WEIR_POD_NAME", "metadata.name"),
            pod_field("WEIR_REVISION", &format!("metadata.annotations['{REVISION_ANNOTATION}']")),
            memory_limit(),
        ];
        let mut mounts = vec![mount(RUN_VOLUME, RUN_DIR, false), mount(SETTINGS_VOLUME, SETTINGS_DIR, true)];
        if spec.api_key_secret.is_some() {
            env.push(variable("WEIR_API_KEYS_DIR", KEYS_DIR));
            mounts.push(mount(KEYS_VOLUME, KEYS_DIR, true));
        }
        if spec.adapters.is_some() {
            env.push(variable("WEIR_ADAPTERS_DIR", ADAPTERS_DIR));
            env.push(variable("WEIR_SERVICE", format!("{}/{}", self.namespace, self.name)));
            mounts.push(mount(ADAPTERS_VOLUME, ADAPTERS_DIR, true));
        }
        let mut helper = self.helper(SIDECAR, env);
        // Any container may request it for the pod. The engine's own resources stay as the user wrote them.
        if let Some(bytes) = self.disk {
            let requests = helper.resources.get_or_insert_default().requests.get_or_insert_default();
            requests.insert(DISK.into(), Quantity(format!("{}Gi", bytes.div_ceil(1 << 30))));
        }
        Container {
            command: command(
                OWN_PROGRAM,
                &[&["proxy", CONTROL_SOCKET, RESOURCES_FILE], &*self.preset.proxy_flags].concat(),
            ),
            restart_policy: Some("Always".into()),
            ports: Some(vec![port("http", PROXY_PORT), port("admin", ADMIN_PORT)]),
            volume_mounts: Some(mounts),
            // The report takes the locks that requests take, so it hangs when they do.
            liveness_probe: Some(Probe {
                termination_grace_period_seconds: Some(HUNG_GRACE_SECONDS),
                ..probe(REPORT_ROUTE, 5, 4)
            }),
            lifecycle: before_stop(command(OWN_PROGRAM, &["drain", CONTROL_SOCKET])),
            ..helper
        }
    }

    pub fn engine(&self) -> Container {
        let engine = &self.spec.engine;
        let arguments = [&["launch", CONTROL_SOCKET, RESOURCES_FILE], &*self.preset.launch_flags, &["--"]].concat();
        let mut launch = command(INSTALLED_PROGRAM, &arguments).unwrap_or_default();
        if engine.command.is_empty() {
            launch.extend(self.preset.program.iter().map(|&word| word.into()));
        }
        launch.extend(engine.command.clone());
        let drain_timeout = format!("--drain-timeout={}ms", self.spec.drain_timeout.get().as_millis());
        let image = engine.image.as_deref().or(self.preset.image);
        let mut mounts = vec![
            mount(TOOLS_VOLUME, TOOLS_DIR, true),
            mount(RUN_VOLUME, RUN_DIR, false),
            mount(MODEL_VOLUME, MODEL_DIR, true),
        ];
        mounts.extend(self.spec.adapters.as_ref().map(|_| mount(ADAPTERS_VOLUME, ADAPTERS_DIR, true)));
        if let Some(folder) = self.kernels_folder() {
            mounts.push(VolumeMount { sub_path: Some(folder), ..mount(MODEL_VOLUME, KERNELS_DIR, false) });
        }
        mounts.extend_from_slice(self.engine_mounts);
        Container {
            name: ENGINE.into(),
            image: Some(image.unwrap_or(&self.options.server_image).into()),
            image_pull_policy: self.options.image_pull_policy.clone().filter(|_| image.is_none()),
            command: Some(launch),
            args: Some([self.preset.args.as_slice(), &engine.args, &self.preset.last_args].concat()),
            env: Some(self.engine_env()),
            resources: engine.container_resources(),
            volume_mounts: Some(mounts),
            // The kubelet cannot reach the engine on loopback, so the sidecar answers for it. There is no liveness
            // probe, which a hung sidecar would fail: `launch` restarts an engine that has stalled.
            readiness_probe: Some(probe("/readyz", 1, 2)),
            lifecycle: before_stop(command(INSTALLED_PROGRAM, &["await-drain", CONTROL_SOCKET, &drain_timeout])),
            // If it has written no reason, the end of its log may show one.
            termination_message_policy: Some("FallbackToLogsOnError".into()),
            security_context: restricted(engine.kind == EngineKind::Weir),
            ..Container::default()
        }
    }

    /// In a cache, each source has a folder. Its name must stay the same in every release, or caches would be lost.
    fn model_dir(&self) -> PathBuf {
        let model = &self.spec.model;
        let volume = Path::new(MODEL_DIR);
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

    fn engine_env(&self) -> Vec<EnvVar> {
        let engine = &self.spec.engine;
        let path = match engine.kind.reads_only_gguf() {
            true => self.source.gguf_path(&self.model_dir()),
            false => self.source.local_path(&self.model_dir()),
        };
        let mut fixed = vec![
            variable("WEIR_MODEL_PATH", path.display()),
            variable(SLOTS_VARIABLE, engine.slots()),
            termination_log(),
        ];
        fixed.extend(engine.context_length.map(|length| variable("WEIR_CONTEXT_LENGTH", length)));
        let is_group = engine.nodes() > 1;
        if is_group {
            // A worker gets its own rank, and its leader's address.
            fixed.extend([
                variable("WEIR_NODES", engine.nodes()),
                variable(RANK_VARIABLE, 0),
                pod_field(LEADER_VARIABLE, POD_ADDRESS),
            ]);
        }
        if engine.kind == EngineKind::Weir {
            fixed.extend([
                variable("WEIR_MODEL", path.display()),
                variable("WEIR_MODEL_NAME", self.name),
                variable("WEIR_LISTEN", format!("127.0.0.1:{ENGINE_PORT}")),
                variable("WEIR_REQUIRE_GPU", Gpus::of(self.spec) != Gpus::None),
            ]);
        }
        // Spinning threads collapse beside a busy neighbour. weir-server sees to that itself.
        let no_spinning = (engine.kind != EngineKind::Weir).then_some(&("OMP_WAIT_POLICY", "passive"));
        // The pod's user has no home in most images.
        let defaults = [&("HOME", "/tmp")].into_iter().chain(no_spinning).chain(&self.preset.env);
        let kernels = self.preset.kernel_variables.iter().filter(|_| self.kernels_folder().is_some());
        let kernels = kernels.map(|name| variable(name, format!("{KERNELS_DIR}/{}", name.to_lowercase())));
        let defaults = defaults.map(|(name, value)| variable(name, value)).chain(kernels);
        let own_address = self.preset.address_variable.filter(|_| is_group).map(|name| pod_field(name, POD_ADDRESS));
        let mut env = fixed;
        for candidate in engine.env.iter().cloned().chain(defaults).chain(own_address) {
            if env.iter().all(|existing| existing.name != candidate.name) {
                env.push(candidate);
            }
        }
        env
    }

    /// What Weir's own containers share.
    fn helper(&self, name: &str, mut env: Vec<EnvVar>) -> Container {
        env.push(termination_log());
        let chosen = self.spec.pod.as_ref().and_then(|pod| pod.sidecar_resources.as_ref());
        let amount = |resource: &str, quantity: &str| (resource.to_owned(), Quantity(quantity.into()));
        let default = || ResourceRequirements {
            requests: Some([amount("cpu", "50m"), amount("memory", "32Mi")].into()),
            limits: Some([amount("memory", "512Mi")].into()),
            claims: None,
        };
        Container {
            name: name.into(),
            image: Some(self.options.sidecar_image.clone()),
            image_pull_policy: self.options.image_pull_policy.clone(),
            env: Some(env),
            resources: Some(chosen.map_or_else(default, Into::into)),
            security_context: restricted(true),
            ..Container::default()
        }
    }
}
