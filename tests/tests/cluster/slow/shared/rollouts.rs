//! Changes that finish with no spare GPU, and changes that fail without taking the old pods down.

use serde_json::{Value, json};

use crate::harness::commands::PATIENCE;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake, resource};
use crate::support::eventually;

async fn serve_on_gpus(namespace: &Namespace, gpus: u32, replicas: u32) {
    let limits = json!({namespace.add_gpus(gpus).await: 1});
    namespace
        .apply(&fake("chat", json!({"replicas": replicas, "engine": {"slots": 4, "resources": {"limits": limits}}})))
        .await;
    namespace.until_rolled_out("chat", replicas).await;
}

async fn change(namespace: &Namespace, spec: Value) {
    namespace.patch("infer chat", &json!({"spec": spec})).await;
}

#[tokio::test]
async fn with_no_spare_gpu_a_rollout_finishes_while_all_pods_but_one_serve() {
    let namespace = Namespace::new("crowded").await;
    serve_on_gpus(&namespace, 2, 2).await;
    let (old, history) = (namespace.pod_names("chat").await, namespace.watch());
    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 2");
    change(&namespace, json!({"engine": {"contextLength": 100}})).await;
    namespace.until_rolled_out("chat", 2).await;
    load.stop().await;
    assert!(namespace.pod_names("chat").await.iter().all(|pod| !old.contains(pod)));
    assert_eq!(history.changes("readyReplicas").iter().filter_map(Value::as_u64).min(), Some(1));
}

#[tokio::test]
async fn the_only_gpu_is_given_up_with_notice_and_given_back_if_the_new_model_is_broken() {
    let namespace = Namespace::new("gap").await;
    serve_on_gpus(&namespace, 1, 1).await;
    change(&namespace, json!({"model": {"source": "file:///models/absent"}})).await;
    let gap = namespace.until("chat", |status| status["reason"] == "RollingOut" && status["readyReplicas"] == 0).await;
    assert!(gap["health"] == "Warning" && gap["message"].to_string().contains("nothing serves until"), "{gap}");

    let back =
        namespace.until("chat", |status| status["reason"] == "RolloutFailed" && status["readyReplicas"] == 1).await;
    assert!(back["message"].to_string().contains("ModelNotFound: Cannot read /models/absent"), "{back}");
    assert_eq!(condition(&back, "UpToDate")["reason"], "RolloutFailed");
    assert_eq!([0, 1].map(|index| back["revisions"][index]["state"].clone()), ["RolledBack", "Serving"], "{back}");
    namespace.load("chat", "--clients 1 --duration 0s").await.unwrap();

    change(&namespace, json!({"model": {"source": "file:///models/truncated.gguf"}})).await;
    namespace.until_rolled_out("chat", 1).await;
    assert!(namespace.pods("chat").await[0].to_string().contains("truncated.gguf"));
}

#[tokio::test]
async fn with_a_spare_gpu_a_broken_model_never_touches_the_old_pod() {
    let namespace = Namespace::new("spare").await;
    serve_on_gpus(&namespace, 2, 1).await;
    let old = namespace.pod_names("chat").await.remove(0);
    change(&namespace, json!({"model": {"source": "file:///models/absent"}})).await;
    let status =
        namespace.until("chat", |status| status["reason"] == "ModelNotFound" && status["health"] == "Warning").await;
    let revisions = &status["revisions"];
    assert!(revisions[0]["reason"] == "ModelNotFound" && revisions[1]["readyReplicas"] == 1, "{revisions}");
    namespace.load("chat", "--clients 1 --duration 10s").await.unwrap();
    assert!(namespace.pod_names("chat").await.contains(&old));
}

#[tokio::test]
async fn a_pod_that_cannot_use_its_gpu_fails_by_name_and_one_with_a_cpu_limit_keeps_to_it() {
    let namespace = Namespace::new("hardware").await;
    let history = namespace.watch();
    let real = |name, limits: Value| {
        let engine = json!({"contextLength": 256, "resources": {"requests": {"cpu": "10m"}, "limits": limits}});
        resource(name, json!({"model": {"source": "hf://a/b/smollm2.gguf"}, "engine": engine}))
    };
    namespace.apply(&real("gpu", json!({namespace.add_gpus(1).await: 1}))).await;
    namespace.until("gpu", |status| status["reason"] == "GpuUnavailable" && status["health"] == "Critical").await;
    assert!(!history.changes("health").contains(&"OK".into()));
    namespace.kubectl("delete infer gpu").await;

    namespace.apply(&real("cpu", json!({"cpu": 1}))).await;
    let pod = namespace.until_serving("cpu", 1).await["pods"][0]["name"].take();
    let get =
        format!("get --raw /api/v1/namespaces/{}/pods/{}:9090/proxy/metrics", namespace.name, pod.as_str().unwrap());
    let is_whole =
        |metrics: &String| metrics.contains("weir_engine_info") && metrics.contains("weir_cpu_utilization_ratio");
    let metrics = eventually(PATIENCE, async || namespace.kubectl(&get).await, is_whole).await;
    assert!(metrics.contains(r#"threads="1""#), "{metrics}");
    #[cfg(target_arch = "x86_64")]
    assert_eq!(metrics.contains("AVX512"), is_x86_feature_detected!("avx512bw"));
}

#[tokio::test]
async fn a_replica_with_no_gpu_blocks_neither_a_drain_nor_a_rollout_that_is_scaled_down() {
    let namespace = Namespace::new("stuck").await;
    serve_on_gpus(&namespace, 2, 2).await;
    change(&namespace, json!({"replicas": 4, "rollout": {"waitForCapacity": "5s"}})).await;
    namespace.until("chat", |status| status["reason"] == "NoGpu").await;
    let pods = namespace.pods("chat").await;
    let running =
        pods.iter().find(|pod| pod["status"]["phase"] == "Running").unwrap()["metadata"]["name"].as_str().unwrap();
    eventually(PATIENCE, async || namespace.evict(running).await, Result::is_ok).await.unwrap();
    eventually(PATIENCE, async || namespace.get(&format!("pod {running}")).await, Value::is_null).await;
    namespace.until("chat", |status| status["readyReplicas"] == 2).await;

    let history = namespace.watch();
    change(&namespace, json!({"engine": {"args": ["--startup", "5s"]}})).await;
    namespace.until("chat", |status| status["reason"] == "RollingOut").await;
    change(&namespace, json!({"replicas": 2})).await;
    namespace.until_rolled_out("chat", 2).await;
    assert_eq!(history.changes("readyReplicas").iter().filter_map(Value::as_u64).min(), Some(1));
}
