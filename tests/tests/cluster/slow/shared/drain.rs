//! Which pod goes at a scale-down.

use std::time::Duration;

use serde_json::json;

use crate::harness::commands::PATIENCE;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, pod_url};
use crate::support::eventually;

#[tokio::test]
async fn the_least_busy_pod_goes_first_though_kubernetes_would_take_the_newest() {
    let namespace = Namespace::new("idlest").await;
    namespace.apply(&fake("chat", json!({}))).await;
    let oldest = namespace.until_serving("chat", 1).await["pods"][0]["name"].take();
    // Kubernetes takes two ages for equal unless one is about twice the other.
    tokio::time::sleep(Duration::from_secs(30)).await;
    namespace.kubectl("scale infer chat --replicas 2").await;
    namespace.until_serving("chat", 2).await;
    let newest = namespace.list("pods").await.into_iter().find(|pod| pod["metadata"]["name"] != oldest).unwrap();
    let load = namespace.load_at(&pod_url(&newest), "--clients 1 --duration 0s --tokens 2000");
    namespace.until("chat", |status| status["load"]["inFlight"] == 1).await;
    namespace.kubectl("scale infer chat --replicas 1").await;
    load.await.unwrap();
    let pods = eventually(PATIENCE, async || namespace.list("pods").await, |pods| pods.len() == 1).await;
    assert_eq!(pods[0]["metadata"]["name"], newest["metadata"]["name"]);
}
