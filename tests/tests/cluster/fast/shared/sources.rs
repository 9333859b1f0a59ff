//! Models from each kind of source, and engines in other people's images.

use serde_json::json;

use crate::harness::commands::testkit;
use crate::harness::models::claim_with;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, resource};

#[tokio::test]
async fn a_url_and_a_private_repository_reach_the_engine() {
    let namespace = Namespace::new("downloads").await;
    namespace.kubectl("create secret generic hub --from-literal token=secret").await;
    namespace
        .apply(&fake("url", json!({"model": {"source": "http://mirror.weir-test.svc/a/b/resolve/main/notes.txt"}})))
        .await;
    namespace.apply(&fake("repository", json!({"model": {"source": "hf://private/test", "secretName": "hub"}}))).await;
    namespace.until_serving("url", 1).await;
    namespace.until_serving("repository", 1).await;
}

#[tokio::test]
async fn the_real_model_is_served_from_a_claim_which_pod_volumes_may_name_too() {
    let namespace = Namespace::new("claim").await;
    claim_with(&namespace, "smollm2.gguf").await;
    let model = json!({"source": "pvc://models/small/smollm2.gguf"});
    let pod = json!({
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "models"}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    // The fake engine starts only if this file exists.
    let engine = json!({"args": ["--model", "/data/small/smollm2.gguf"]});
    namespace.apply(&fake("twice", json!({"model": model, "engine": engine, "pod": pod}))).await;
    let engine = json!({"contextLength": 256, "args": ["--threads", "1"]});
    namespace.apply(&resource("chat", json!({"model": model, "engine": engine}))).await;
    namespace.until_serving("chat", 1).await;
    let answer = testkit(&["ask", "--url", &namespace.url("chat"), "What is the capital of Italy?"]).await.unwrap();
    assert!(answer.contains("Rome"), "{answer}");

    namespace.until_serving("twice", 1).await;
    namespace.load("twice", "--clients 1 --duration 0s").await.unwrap();
    let spec = namespace.pods("twice").await[0]["spec"].take();
    let volumes = spec["volumes"].as_array().unwrap();
    let claims: Vec<_> = volumes.iter().filter(|volume| volume["persistentVolumeClaim"].is_object()).collect();
    assert_eq!(claims.len(), 1, "{volumes:#?}");
    let mounts = spec["containers"][0]["volumeMounts"].as_array().unwrap();
    assert_eq!(mounts.iter().filter(|mount| mount["name"] == claims[0]["name"]).count(), 2, "{mounts:#?}");
}

#[tokio::test]
async fn an_engine_in_an_image_with_no_c_library_is_launched_sampled_and_stopped() {
    let namespace = Namespace::new("bare").await;
    let engine = json!({
        "image": "localhost/weir-bare:dev",
        "command": ["bare-engine"],
        "resources": {"limits": {"cpu": 0.25}},
    });
    namespace.apply(&fake("chat", json!({"model": {"source": "file:///bin"}, "engine": engine}))).await;
    namespace.until("chat", |status| status["health"] == "OK" && status["pods"][0]["cpuPercent"].is_u64()).await;
    // It has no handler for SIGTERM. As PID 1 it would last the whole five minutes of grace.
    namespace.kubectl("delete infer chat --cascade=foreground").await;
    namespace.kubectl("wait pods --all --for=delete --timeout=90s").await;
}
