//! What the tests do to the cluster on purpose.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, cluster_script, run};
use crate::harness::namespace::Namespace;
use crate::harness::resources::container_status;
use crate::support::eventually;

pub async fn signal_api_server(signal: &str) {
    run(&mut cluster_script(&["signal", "kube-apiserver", signal]), "").await.unwrap();
}

/// For longer than the Lease lasts.
pub async fn pause_api_server() {
    signal_api_server("STOP").await;
    tokio::time::sleep(Duration::from_secs(15)).await;
    signal_api_server("CONT").await;
}

pub async fn signal_container(pod: &Value, container: &str, signal: &str) {
    let id = container_status(pod, container)["containerID"].as_str().unwrap();
    run(&mut cluster_script(&["kill", id, signal]), "").await.unwrap();
}

impl Namespace {
    pub async fn evict(&self, pod: &str) -> Result<String, String> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let create = format!("create --raw /api/v1/namespaces/{}/pods/{pod}/eviction -f -", self.name);
        run(&mut self.command(&create), &eviction.to_string()).await
    }

    pub async fn lease(&self) -> Value {
        self.get("-n weir-system lease weir-operator").await["spec"].take()
    }

    /// The pod.
    pub async fn leader(&self) -> Value {
        let holder = async || match self.lease().await["holderIdentity"].as_str() {
            Some(name) => self.get(&format!("-n weir-system pod {name}")).await,
            None => Value::Null,
        };
        eventually(PATIENCE, holder, |pod| pod["status"]["containerStatuses"][0]["ready"] == true).await
    }

    /// Gives every node so many GPUs of a make that only this namespace knows, and returns their name.
    pub async fn add_gpus(&self, count: u32) -> String {
        let gpu = format!("{}.example.com/gpu", self.name);
        for node in self.kubectl("get nodes -o name").await.lines() {
            self.patch(
                &format!("{node} --subresource status"),
                &json!({"status": {"capacity": {&gpu: count.to_string()}}}),
            )
            .await;
        }
        let allocatable = async || self.list("nodes").await[0]["status"]["allocatable"][&gpu].take();
        eventually(PATIENCE, allocatable, Value::is_string).await;
        gpu
    }
}
