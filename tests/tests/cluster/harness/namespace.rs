//! A test's own namespace, driven through kubectl as a user would.

use std::io::Write;

use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::Instant;

use crate::harness::commands::{PATIENCE, in_cluster, run};
use crate::harness::history::History;
use crate::harness::resources::{condition, container_statuses};
use crate::support::eventually;

/// A test that needs the machine's cores, or disturbs the operator, holds this alone.
static CLUSTER: RwLock<()> = RwLock::const_new(());

#[expect(dead_code, reason = "a guard is only held")]
enum ClusterGuard {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
}

pub struct Namespace {
    pub name: String,
    created_at: Instant,
    _guard: ClusterGuard,
}

impl Namespace {
    pub async fn new(purpose: &str) -> Self {
        Self::create(purpose, ClusterGuard::Shared(CLUSTER.read().await)).await
    }

    pub async fn alone(purpose: &str) -> Self {
        Self::create(purpose, ClusterGuard::Alone(CLUSTER.write().await)).await
    }

    /// Every pod of every test must pass the `restricted` level.
    async fn create(purpose: &str, guard: ClusterGuard) -> Self {
        let name = format!("{purpose}-{}", std::process::id());
        let metadata = json!({"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
        let namespace = Self { name, created_at: Instant::now(), _guard: guard };
        namespace.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})).await;
        namespace
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = in_cluster("kubectl");
        command.args(["-n", &self.name]).args(arguments.split_whitespace());
        command
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        run(&mut self.command(arguments), "").await.unwrap()
    }

    pub async fn apply(&self, object: &Value) {
        run(&mut self.command("apply -f -"), &object.to_string()).await.unwrap();
    }

    /// `null` if it does not exist.
    pub async fn get(&self, object: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {object} -o json --ignore-not-found")).await)
            .unwrap_or_default()
    }

    pub async fn list(&self, objects: &str) -> Vec<Value> {
        serde_json::from_value(self.get(objects).await["items"].take()).unwrap_or_default()
    }

    /// The service's pods that are not going.
    pub async fn pods(&self, name: &str) -> Vec<Value> {
        let mut pods = self.list(&format!("pods -l serving.weir.dev/service={name}")).await;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    pub async fn pod_names(&self, name: &str) -> Vec<String> {
        self.pods(name).await.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// How often each container of the service has been restarted, by pod uid and container name.
    pub async fn restart_counts(&self, name: &str) -> Value {
        let mut counts = json!({});
        for pod in self.pods(name).await {
            let mut of_pod = json!({});
            for status in container_statuses(&pod) {
                of_pod[status["name"].as_str().unwrap()] = status["restartCount"].clone();
            }
            counts[pod["metadata"]["uid"].as_str().unwrap()] = of_pod;
        }
        counts
    }

    /// Until the latest spec has reached every pod, and all serve.
    pub async fn until_rolled_out(&self, name: &str, replicas: u32) -> Value {
        let generation = self.get(&format!("infer {name}")).await["metadata"]["generation"].take();
        self.until(name, |status| status["observedGeneration"] == generation).await;
        self.kubectl(&format!("rollout status deployment/{name} --timeout 2m")).await;
        let is_done = |status: &Value| condition(status, "UpToDate")["status"] == "True" && status["health"] == "OK";
        self.until(name, |status| is_done(status) && status["readyReplicas"] == replicas).await
    }

    pub async fn status(&self, name: &str) -> Value {
        self.get(&format!("infer {name}")).await["status"].clone()
    }

    /// Until the status passes. It follows one watch, since a `kubectl get` for each look would take a third of a core.
    pub async fn until(&self, name: &str, passes: impl Fn(&Value) -> bool) -> Value {
        // Given the name alone, kubectl would miss a change between its first read and its watch.
        let watch = || History::record(self.command(&format!("get infer --field-selector metadata.name={name}")));
        let mut history = watch();
        let look = async || {
            let latest = history.latest();
            if history.has_ended() {
                history = watch();
            }
            (name, latest)
        };
        let (_, status) = eventually(PATIENCE, look, |(_, status)| status.as_ref().is_some_and(&passes)).await;
        status.unwrap()
    }

    pub async fn until_serving(&self, name: &str, replicas: u32) -> Value {
        self.until(name, |status| {
            status["reason"] == "Serving" && status["readyReplicas"] == replicas && status["replicas"] == replicas
        })
        .await
    }

    pub async fn patch(&self, object: &str, patch: &Value) {
        run(self.command(&format!("patch {object} --type merge -p")).arg(patch.to_string()), "").await.unwrap();
    }

    /// Returns once the old pods have gone.
    pub async fn restart(&self, component: &str) {
        self.kubectl(&format!("-n weir-system rollout restart deployment/weir-{component}")).await;
        self.settle(component).await;
    }

    pub async fn settle(&self, component: &str) {
        self.kubectl(&format!("-n weir-system rollout status deployment/weir-{component} --timeout 2m")).await;
        let pods = async || self.list(&format!("-n weir-system pods -l app.kubernetes.io/component={component}")).await;
        eventually(PATIENCE, pods, |pods| pods.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null())).await;
    }

    pub async fn events(&self) -> Vec<(String, String)> {
        let events = self
            .list("events --field-selector involvedObject.kind=InferenceService --sort-by .metadata.resourceVersion")
            .await;
        events
            .iter()
            .map(|event| (event["reason"].as_str().unwrap().into(), event["message"].as_str().unwrap().into()))
            .collect()
    }

    /// Records every status that the namespace's resources take from now on.
    pub fn watch(&self) -> History {
        History::record(self.command("get infer"))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for report in [
                "get infer,pods -o wide",
                "get events",
                "logs -n weir-system -l app.kubernetes.io/component=operator --tail 40",
            ] {
                let output = self.command(report).into_std().output().unwrap();
                println!("{}", String::from_utf8_lossy(&output.stdout));
            }
        }
        self.command(&format!("delete namespace {} --wait=false", self.name)).into_std().output().unwrap();
        // Not `eprintln`, which is hidden when the test passes.
        let line = format!("{} took {} s\n", self.name, self.created_at.elapsed().as_secs());
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
}
