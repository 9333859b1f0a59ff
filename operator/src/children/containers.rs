//! The four containers of a model pod, in the order that they start: install, fetch, sidecar, engine.

use std::path::Path;

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, ExecAction, HTTPGetAction, Lifecycle,
    LifecycleHandler, Probe, ResourceRequirements, SecretKeySelector, SecurityContext, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use weir_crds::{EngineKind, InferenceService};
use weir_protocol::pod::{ADMIN_PORT, ENGINE_PORT, MODEL_DIR, PROXY_PORT};
use weir_protocol::source::ModelSource;

use super::Settings;

pub const FETCH: &str = "fetch";
pub const SIDECAR: &str = "sidecar";
pub const ENGINE: &str = "engine";
pub const TOOLS_VOLUME: &str = "weir-tools";
pub const RUN_VOLUME: &str = "weir-run";
pub const MODEL_VOLUME: &str = "weir-model";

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
            variable("WEIR_MODEL_DIR", MODEL_DIR),
            variable("WEIR_HUB_URL", &self.settings.hub_url),
            variable("WEIR_REQUIRE_GGUF", spec.engine.kind == EngineKind::Weir),
        ];
        env.extend(spec.model.sha256.iter().map(|sha256| variable("WEIR_SHA256", sha256)));
        env.extend(spec.model.secret_name.iter().map(|secret| secret_variable("WEIR_TOKEN", secret, "token")));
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
        let env = vec![
            variable("WEIR_UPSTREAM", format!("http://127.0.0.1:{ENGINE_PORT}")),
            variable("WEIR_LISTEN", format!("0.0.0.0:{PROXY_PORT}")),
            variable("WEIR_ADMIN_LISTEN", format!("0.0.0.0:{ADMIN_PORT}")),
            variable("WEIR_SLOTS", spec.engine.slots()),
            variable("WEIR_MAX_QUEUE", spec.queue.max_length),
            variable("WEIR_MAX_WAIT", format!("{}ms", spec.queue.max_wait.get().as_millis())),
            variable("WEIR_WARNING_LOAD_PERCENT", spec.health.warning_load_percent),
            variable("WEIR_CRITICAL_LOAD_PERCENT", spec.health.critical_load_percent),
        ];
        Container {
            command: command(OWN_PROGRAM, &["proxy", CONTROL_SOCKET, RESOURCES_FILE]),
            restart_policy: Some("Always".into()),
            ports: Some(vec![port("http", PROXY_PORT), port("admin", ADMIN_PORT)]),
            volume_mounts: Some(vec![mount(RUN_VOLUME, RUN_DIR, false)]),
            lifecycle: before_stop(command(OWN_PROGRAM, &["drain", CONTROL_SOCKET])),
            ..self.helper(SIDECAR, env)
        }
    }

    pub fn engine(&self) -> Container {
        let engine = &self.resource.spec.engine;
        let mut launch = command(INSTALLED_PROGRAM, &["launch", RESOURCES_FILE, "--"]).unwrap_or_default();
        launch.extend(if engine.command.is_empty() { vec!["weir-server".into()] } else { engine.command.clone() });
        let mut mounts = vec![
            mount(TOOLS_VOLUME, TOOLS_DIR, true),
            mount(RUN_VOLUME, RUN_DIR, false),
            mount(MODEL_VOLUME, MODEL_DIR, true),
        ];
        mounts.extend(self.resource.spec.pod.iter().flat_map(|pod| pod.volume_mounts.clone()));
        Container {
            name: ENGINE.into(),
            image: Some(engine.image.clone().unwrap_or(self.settings.server_image.clone())),
            image_pull_policy: self.settings.image_pull_policy.clone().filter(|_| engine.image.is_none()),
            command: Some(launch),
            args: Some(engine.args.clone()),
            env: Some(self.engine_env()),
            resources: engine.resources.as_ref().map(Into::into),
            volume_mounts: Some(mounts),
            // The kubelet cannot reach the engine on loopback, so the sidecar answers for it.
            readiness_probe: Some(probe("/readyz", 1, 2)),
            lifecycle: before_stop(command(INSTALLED_PROGRAM, &["await-drain", CONTROL_SOCKET])),
            security_context: restricted(engine.kind == EngineKind::Weir),
            ..Container::default()
        }
    }

    fn engine_env(&self) -> Vec<EnvVar> {
        let engine = &self.resource.spec.engine;
        let path = self.source.local_path(Path::new(MODEL_DIR));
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
                variable("WEIR_REQUIRE_GPU", engine.asks_for_gpu()),
            ]);
        }
        // The pod's user has no home in most images. Spinning threads collapse beside a busy neighbour.
        let defaults = [variable("HOME", "/tmp"), variable("OMP_WAIT_POLICY", "passive")];
        let mut env = fixed;
        for candidate in engine.env.iter().cloned().chain(defaults) {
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

fn command(program: &[&str], arguments: &[&str]) -> Option<Vec<String>> {
    Some(program.iter().chain(arguments).map(|&word| word.into()).collect())
}

/// The kubelet expands `$(NAME)` in a value, so `$` is escaped.
fn variable(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.to_string().replace('$', "$$")), value_from: None }
}

fn secret_variable(name: &str, secret: &str, key: &str) -> EnvVar {
    let selector = SecretKeySelector { name: secret.into(), key: key.into(), optional: None };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(EnvVarSource { secret_key_ref: Some(selector), ..Default::default() }),
    }
}

fn termination_log() -> EnvVar {
    variable("WEIR_TERMINATION_LOG", "/dev/termination-log")
}

fn mount(volume: &str, path: &str, read_only: bool) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        read_only: read_only.then_some(true),
        ..VolumeMount::default()
    }
}

fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..ContainerPort::default() }
}

fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    let request =
        HTTPGetAction { path: Some(path.into()), port: IntOrString::Int(ADMIN_PORT.into()), ..Default::default() };
    Probe {
        http_get: Some(request),
        period_seconds: Some(period_seconds),
        failure_threshold: Some(failure_threshold),
        timeout_seconds: Some(5),
        ..Probe::default()
    }
}

fn before_stop(command: Option<Vec<String>>) -> Option<Lifecycle> {
    let hook = LifecycleHandler { exec: Some(ExecAction { command }), ..LifecycleHandler::default() };
    Some(Lifecycle { pre_stop: Some(hook), ..Lifecycle::default() })
}

fn restricted(read_only_root: bool) -> Option<SecurityContext> {
    Some(SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        read_only_root_filesystem: Some(read_only_root),
        ..SecurityContext::default()
    })
}
