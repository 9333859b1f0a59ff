//! The resources that the tests apply, and how they read what comes back.

use std::net::SocketAddr;

use serde_json::{Value, json};

pub fn resource(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "serving.weir.dev/v1alpha1", "kind": "InferenceService", "metadata": {"name": name}, "spec": spec})
}

/// A resource that runs the fake engine with one slot at 100 tokens a second, with `changes` merged into its spec.
pub fn fake(name: &str, changes: Value) -> Value {
    fn merge(base: &mut Value, changes: Value) {
        match changes {
            Value::Object(fields) => fields.into_iter().for_each(|(name, value)| merge(&mut base[name], value)),
            value => *base = value,
        }
    }
    let mut spec = json!({
        "model": {"source": "file:///models/notes.txt"},
        "engine": {"kind": "custom", "image": "localhost/weir-testkit:dev", "command": ["weir-testkit", "engine"]},
        "pod": {"sidecarResources": {"limits": {"memory": "128Mi"}}},
    });
    merge(&mut spec, changes);
    resource(name, spec)
}

pub fn condition<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

pub fn pod_address(pod: &Value, port: u16) -> SocketAddr {
    SocketAddr::new(pod["status"]["podIP"].as_str().unwrap().parse().unwrap(), port)
}

pub fn pod_url(pod: &Value) -> String {
    format!("http://{}/v1", pod_address(pod, 8080))
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|list| pod["status"][list].as_array())
        .flatten()
}

pub fn container_status<'a>(pod: &'a Value, container: &str) -> &'a Value {
    container_statuses(pod).find(|status| status["name"] == container).unwrap()
}
