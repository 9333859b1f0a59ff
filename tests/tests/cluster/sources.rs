//! Models from each kind of source, and engines in other people's images.

use serde_json::json;

use crate::harness::{Namespace, fake, resource, testkit};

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
async fn the_real_model_is_served_from_a_claim() {
    let namespace = Namespace::new("claim").await;
    let (name, size) = (&namespace.name, json!({"storage": "1Gi"}));
    let volume = json!({
        "capacity": size, "accessModes": ["ReadWriteOnce"], "storageClassName": name,
        "hostPath": {"path": format!("/var/lib/{name}"), "type": "DirectoryOrCreate"},
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": name, "resources": {"requests": size}});
    namespace
        .apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume}))
        .await;
    namespace.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": claim})).await;

    // Only root may write to the new folder, which this namespace's Pod Security level forbids.
    let fill = json!({
        "restartPolicy": "Never", "securityContext": {"runAsUser": 0}, "volumes": [{"name": "v", "hostPath": volume["hostPath"]}],
        "containers": [{
            "name": "fill", "image": "localhost/weir:dev", "volumeMounts": [{"name": "v", "mountPath": "/v"}],
            "command": ["weir-sidecar", "fetch", "--model-dir=/v/small", "--hub-url=http://mirror", "--source=hf://a/b/smollm2.gguf"],
        }],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": fill});
    crate::harness::run(&mut namespace.command("-n weir-test apply -f -"), &pod.to_string()).await.unwrap();
    namespace
        .kubectl(&format!("-n weir-test wait pod/{name} --for=jsonpath={{.status.phase}}=Succeeded --timeout=2m"))
        .await;

    let engine = json!({"contextLength": 256, "args": ["--threads", "1"]});
    namespace
        .apply(&resource("chat", json!({"model": {"source": "pvc://models/small/smollm2.gguf"}, "engine": engine})))
        .await;
    namespace.until_serving("chat", 1).await;
    let answer = testkit(&["ask", "--url", &namespace.url("chat"), "What is the capital of Italy?"]).await.unwrap();
    assert!(answer.contains("Rome"), "{answer}");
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
