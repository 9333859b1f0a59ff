//! Short ways to write the parts of a container.

use k8s_openapi::api::core::v1::{
    Capabilities, ContainerPort, EnvVar, EnvVarSource, ExecAction, HTTPGetAction, Lifecycle, LifecycleHandler,
    ObjectFieldSelector, Probe, ResourceFieldSelector, SecretKeySelector, SecurityContext, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use weir_protocol::pod::ADMIN_PORT;

pub fn command(program: &[&str], arguments: &[&str]) -> Option<Vec<String>> {
    Some(program.iter().chain(arguments).map(|&word| word.into()).collect())
}

/// The kubelet expands `$(NAME)` in a value, so `$` is escaped.
pub fn variable(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: name.into(), value: Some(value.to_string().replace('$', "$$")), value_from: None }
}

pub fn secret_variable(name: &str, secret: &str, key: &str) -> EnvVar {
    let selector = SecretKeySelector { name: secret.into(), key: key.into(), optional: None };
    EnvVar {
        name: name.into(),
        value: None,
        value_from: Some(EnvVarSource { secret_key_ref: Some(selector), ..Default::default() }),
    }
}

/// A variable that holds a field of the pod, such as `metadata.name`.
pub fn pod_field(name: &str, path: &str) -> EnvVar {
    let field = ObjectFieldSelector { field_path: path.into(), api_version: Some("v1".into()) };
    let source = EnvVarSource { field_ref: Some(field), ..EnvVarSource::default() };
    EnvVar { name: name.into(), value: None, value_from: Some(source) }
}

/// The container's own limit in bytes, or the node's memory if it has none.
pub fn memory_limit() -> EnvVar {
    let divisor = Some(Quantity("1".into()));
    let field = ResourceFieldSelector { resource: "limits.memory".into(), divisor, container_name: None };
    let source = EnvVarSource { resource_field_ref: Some(field), ..EnvVarSource::default() };
    EnvVar { name: "WEIR_MEMORY_LIMIT".into(), value: None, value_from: Some(source) }
}

pub fn termination_log() -> EnvVar {
    variable("WEIR_TERMINATION_LOG", "/dev/termination-log")
}

pub fn mount(volume: &str, path: &str, read_only: bool) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.into(),
        read_only: read_only.then_some(true),
        ..VolumeMount::default()
    }
}

pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort { name: Some(name.into()), container_port: number.into(), ..ContainerPort::default() }
}

pub fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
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

pub fn before_stop(command: Option<Vec<String>>) -> Option<Lifecycle> {
    let hook = LifecycleHandler { exec: Some(ExecAction { command }), ..LifecycleHandler::default() };
    Some(Lifecycle { pre_stop: Some(hook), ..Lifecycle::default() })
}

pub fn restricted(read_only_root: bool) -> Option<SecurityContext> {
    Some(SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
        read_only_root_filesystem: Some(read_only_root),
        ..SecurityContext::default()
    })
}
