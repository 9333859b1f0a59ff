//! Streams that last for minutes, on pods that are told to go.

use std::time::Duration;

use serde_json::json;

use crate::harness::commands::PATIENCE;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, pod_url};
use crate::support::eventually;

/// Far less than `drainTimeout`, for which a pod that has finished must not wait.
const SOON: Duration = Duration::from_secs(20);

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
