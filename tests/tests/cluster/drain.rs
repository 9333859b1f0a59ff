//! How pods go without cutting a stream. The fake engine dies on SIGTERM.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Namespace, PATIENCE, fake};
use crate::support::eventually;

/// Far less than `drainTimeout`, for which a pod that has finished must not wait.
const SOON: Duration = Duration::from_secs(20);

fn pod_url(pod: &Value) -> String {
    format!("http://{}:8080/v1", pod["status"]["podIP"].as_str().unwrap())
}

/// Starts a stream of two minutes on each of three pods, lets `disrupt` end some, and returns how many it did.
async fn pods_drained_by(namespace: &Namespace, name: &str, disrupt: impl AsyncFnOnce(Vec<String>)) -> usize {
    namespace.apply(&fake(name, json!({"replicas": 3, "engine": {"slots": 8}}))).await;
    namespace.until_serving(name, 3).await;
    let start_stream = |pod| namespace.load_at(&pod_url(pod), "--clients 1 --duration 0s --tokens 12000");
    let streams: Vec<_> = namespace.pods(name).await.iter().map(start_stream).collect();
    let new_requests = [namespace.url(name), namespace.gateway_url(name)]
        .map(|url| namespace.load_at(&url, "--clients 1 --duration 2m"));
    // The three streams, and a request of each client.
    namespace.until(name, |status| status["load"]["inFlight"].as_u64() >= Some(5)).await;

    let old = namespace.pod_names(name).await;
    disrupt(old.clone()).await;
    let staying = namespace.pod_names(name).await;
    assert!(streams.iter().all(|stream| !stream.is_finished()), "a stream ended before its pod was told to go");
    futures::future::try_join_all(streams).await.unwrap();

    let going: Vec<_> = old.into_iter().filter(|pod| !staying.contains(pod)).collect();
    let get = format!("get pods {} -o name --ignore-not-found", going.join(" "));
    eventually(SOON, async || namespace.kubectl(&get).await, String::is_empty).await;
    futures::future::try_join_all(new_requests).await.unwrap();
    going.len()
}

#[tokio::test]
async fn streams_of_two_minutes_outlast_a_scale_down_an_eviction_and_a_rollout() {
    // Six pods must be replaced before the streams end, which other tests' pods would slow.
    let namespace = Namespace::alone("long").await;
    let scale_down = pods_drained_by(&namespace, "shrunk", async |_| {
        namespace.kubectl("scale infer shrunk --replicas 1").await;
        eventually(PATIENCE, async || namespace.pods("shrunk").await.len(), |&left| left == 1).await;
    });
    let eviction = pods_drained_by(&namespace, "evicted", async |pods| {
        for pod in pods {
            eventually(PATIENCE, async || namespace.evict(&pod).await, Result::is_ok).await.unwrap();
        }
    });
    let rollout = pods_drained_by(&namespace, "rolled", async |old| {
        namespace.patch("infer rolled", &json!({"spec": {"engine": {"contextLength": 200}}})).await;
        let are_new = |pods: &Vec<String>| pods.iter().all(|pod| !old.contains(pod));
        eventually(PATIENCE, async || namespace.pod_names("rolled").await, are_new).await;
    });
    assert_eq!(tokio::join!(scale_down, eviction, rollout), (2, 3, 3));
}

#[tokio::test]
async fn a_rollout_during_a_scale_down_cuts_no_stream_and_no_kept_connection() {
    let namespace = Namespace::new("drain").await;
    let spec =
        |context_length| fake("chat", json!({"replicas": 3, "engine": {"slots": 32, "contextLength": context_length}}));
    namespace.apply(&spec(100)).await;
    namespace.until_serving("chat", 3).await;
    // The long streams outlast the time for which a draining pod listens.
    let loads = [
        namespace.load("chat", "--clients 24 --duration 0s --tokens 3000"),
        namespace.load("chat", "--clients 3 --duration 45s"),
        namespace.load_at(&namespace.gateway_url("chat"), "--clients 3 --duration 45s"),
        namespace.load("chat", "--clients 6 --duration 45s --keep-alive"),
    ];
    namespace.until("chat", |status| status["load"]["inFlight"].as_u64() >= Some(24)).await;
    namespace.kubectl("scale infer chat --replicas 1").await;
    let is_draining = |pod: &Value| pod["reason"] == "Draining" && pod["inFlight"].as_u64() > Some(0);
    namespace.until("chat", |status| status["pods"].as_array().unwrap().iter().any(is_draining)).await;
    namespace.kubectl(r#"patch infer chat --type merge -p {"spec":{"engine":{"contextLength":200}}}"#).await;

    for load in loads {
        load.await.unwrap();
    }
    let pods = eventually(PATIENCE, async || namespace.list("pods").await, |pods| pods.len() == 1).await;
    assert!(pods[0].to_string().contains(r#"{"name":"WEIR_CONTEXT_LENGTH","value":"200"}"#));
}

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

#[tokio::test]
async fn an_eviction_and_a_delete_wait_for_streams_but_only_up_to_the_drain_timeout() {
    let namespace = Namespace::new("evict").await;
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": {"slots": 4, "args": ["--startup", "8s"]}}))).await;
    namespace.apply(&fake("hasty", json!({"drainTimeout": "2s"}))).await;
    namespace.until_serving("chat", 2).await;
    namespace.until_serving("hasty", 1).await;
    let streams = namespace.load_at(&namespace.gateway_url("chat"), "--clients 6 --duration 0s --tokens 2500");
    let url = format!("{}/chat/completions", namespace.gateway_url("hasty"));
    let endless = tokio::spawn(async move {
        crate::harness::testkit(&["send", &url, r#"{"stream": true, "max_tokens": 99999}"#]).await
    });
    namespace.until("chat", |status| status["load"]["inFlight"] == 6).await;
    namespace.until("hasty", |status| status["load"]["inFlight"] == 1).await;

    // While the first pod's replacement starts, the budget must hold the second eviction back.
    let pods = namespace.pod_names("chat").await;
    eventually(PATIENCE, async || namespace.evict(&pods[0]).await, Result::is_ok).await.unwrap();
    assert!(namespace.evict(&pods[1]).await.unwrap_err().contains("disruption budget"));
    namespace.kubectl("delete infer chat").await;
    namespace.kubectl("create quota none --hard pods=0").await;
    namespace.evict(&namespace.pod_names("hasty").await[0]).await.unwrap();

    assert!(endless.await.unwrap().unwrap().trim_end().ends_with(r#""code":"engine_failed"}}"#));
    streams.await.unwrap();
    namespace.until("hasty", |status| status["reason"] == "QuotaExceeded").await;
    eventually(PATIENCE, async || namespace.list("pods").await.len(), |&left| left == 0).await;
}
