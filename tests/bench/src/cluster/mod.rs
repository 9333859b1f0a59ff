//! Benchmarks on a cluster that has Weir installed. They run where its Services can be reached.

pub mod operator;
pub mod reaction;
pub mod reality;
pub mod soak;
mod synthetic;
pub mod verdict;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use weir_crds::{InferenceService, SERVICE_LABEL};

const NAMESPACE: &str = "default";
const PATIENCE: Duration = Duration::from_secs(120);

/// An InferenceService of fake engines.
pub struct Subject {
    client: Client,
    name: String,
    /// The base URL, through the gateway.
    url: String,
}

impl Subject {
    /// Returns once it has served.
    async fn start(name: &str, slots: u32, engine_flags: &str, mut spec: Value) -> anyhow::Result<Self> {
        let command = ["weir-testkit", "engine"].into_iter().chain(engine_flags.split_whitespace());
        let resources = spec["engine"]["resources"].take();
        spec["engine"] = json!({"kind": "custom", "image": "localhost/weir-testkit:dev", "command": Value::from_iter(command), "slots": slots, "resources": resources});
        spec["model"] = json!({"source": "file:///models/notes.txt"});
        spec["queue"] = json!({"maxLength": 10_000});
        Self::of_spec(name, spec).await
    }

    async fn of_spec(name: &str, spec: Value) -> anyhow::Result<Self> {
        let client = Client::try_default().await?;
        let gateway = Api::<Service>::namespaced(client.clone(), "weir-system").get("weir-gateway").await?;
        let url = format!(
            "http://{}/{NAMESPACE}/{name}/v1",
            gateway.spec.and_then(|spec| spec.cluster_ip).context("the gateway has no address")?
        );
        let subject = Self { client, name: name.into(), url };
        let mut service = InferenceService::new(name, serde_json::from_value(spec)?);
        service.labels_mut().insert("name".into(), name.into());
        subject.api().create(&PostParams::default(), &service).await?;
        subject.when(is_ready).await??;
        Ok(subject)
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    /// The moment at which a watch first shows one of its pods or children passing.
    fn when<K>(&self, passes: impl Fn(&K) -> bool + Send + 'static) -> JoinHandle<anyhow::Result<Instant>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned
            + Send
            + 'static,
    {
        let config = watcher::Config::default().labels(&format!("{SERVICE_LABEL}={}", self.name));
        let mut objects = watcher(self.api::<K>(), config).applied_objects().boxed();
        tokio::spawn(async move {
            loop {
                let object = timeout(PATIENCE, objects.next()).await?.context("the watch ended")??;
                if passes(&object) {
                    return Ok(Instant::now());
                }
            }
        })
    }

    /// Those that are starting and draining too.
    async fn pods(&self) -> anyhow::Result<Vec<Pod>> {
        let selector = ListParams::default().labels(&format!("{SERVICE_LABEL}={}", self.name));
        Ok(self.api::<Pod>().list(&selector).await?.items)
    }

    async fn await_no_pods(&self) -> anyhow::Result<()> {
        self.await_pods(<[Pod]>::is_empty).await
    }

    async fn await_ready(&self, count: u32) -> anyhow::Result<()> {
        self.await_pods(|pods| pods.iter().filter(|pod| is_ready(pod)).count() == count as usize).await
    }

    async fn await_pods(&self, pass: impl Fn(&[Pod]) -> bool) -> anyhow::Result<()> {
        let passed = async {
            while !pass(&self.pods().await?) {
                sleep(Duration::from_millis(500)).await;
            }
            Ok(())
        };
        timeout(PATIENCE, passed).await?
    }

    async fn remove(self) -> anyhow::Result<()> {
        self.api::<InferenceService>().delete(&self.name, &DeleteParams::default()).await?;
        self.await_no_pods().await
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}
