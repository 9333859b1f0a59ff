//! Each way of not running has its own reason, and disturbs no other service.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake, resource};
use crate::support::eventually;

#[tokio::test]
async fn each_fault_shows_its_reason_while_a_healthy_neighbour_serves() {
    let namespace = Namespace::alone("faults").await;
    namespace.apply(&fake("healthy", json!({}))).await;
    namespace.until_serving("healthy", 1).await;
    let load = namespace.load("healthy", "--clients 1 --duration 20s");

    let foreign = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "taken"}, "spec": {"ports": [{"port": 5432}]}});
    namespace.apply(&foreign).await;
    let model = |name, model: Value| resource(name, json!({"model": model}));
    let limits = |name, limits: Value| fake(name, json!({"engine": {"resources": {"limits": limits}}}));
    let hungry = json!({"command": ["weir-testkit", "mirror", "--listen", "127.0.0.1:8000", "--folder", "/models"], "resources": {"limits": {"memory": "32Mi"}}});
    let faulty = [
        (model("missing", json!({"source": "hf://weir/test/absent.gguf"})), "ModelNotFound"),
        (
            model("checksum", json!({"source": "hf://weir/test/truncated.gguf", "sha256": "0".repeat(64)})),
            "ChecksumMismatch",
        ),
        (model("text", json!({"source": "hf://weir/test/notes.txt"})), "InvalidModel"),
        (model("truncated", json!({"source": "hf://weir/test/truncated.gguf"})), "InvalidModel"),
        (model("private", json!({"source": "hf://private/test/notes.txt"})), "ModelAccessDenied"),
        (model("secret", json!({"source": "hf://private/test/notes.txt", "secretName": "absent"})), "SecretNotFound"),
        (fake("keys", json!({"apiKeySecret": "absent"})), "SecretNotFound"),
        (model("claim", json!({"source": "pvc://absent/model.gguf"})), "ClaimNotFound"),
        (fake("words", json!({"engine": {"args": ["--no-such-flag"]}})), "EngineCrashed"),
        (fake("elsewhere", json!({"pod": {"nodeSelector": {"zone": "absent"}}})), "Unschedulable"),
        (
            fake(
                "image",
                json!({"engine": {"image": "localhost/Invalid:name"}, "model": {"source": "hf://weir/test/notes.txt"}}),
            ),
            "ImagePullFailed",
        ),
        (fake("crash", json!({"engine": {"command": ["absent-program"]}})), "EngineCrashed"),
        (fake("hungry", json!({"engine": hungry})), "OutOfMemory"),
        (limits("gpu", json!({"example.com/gpu": 1})), "NoGpu"),
        (limits("unreadable", json!({"cpu": {"cores": 1}})), "InvalidSpec"),
        (fake("label", json!({"pod": {"labels": {"not a label": "x"}}})), "InvalidSpec"),
        (fake("account", json!({"pod": {"serviceAccountName": "absent"}})), "PodRejected"),
        (fake("taken", json!({})), "NameTaken"),
    ];
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": faulty.iter().map(|(object, _)| object).collect::<Vec<_>>()})).await;

    let shows_all = |table: &String| {
        faulty.iter().all(|(object, reason)| {
            let name = format!("{} ", object["metadata"]["name"].as_str().unwrap());
            table.lines().any(|row| row.starts_with(&name) && row.contains(" Critical ") && row.contains(reason))
        })
    };
    let table = eventually(PATIENCE, async || namespace.kubectl("get infer").await, shows_all).await;
    let heading: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    assert_eq!(heading, ["NAME", "HEALTH", "READY", "DESIRED", "QUEUE", "TPS", "REASON", "AGE"]);
    println!("{}", namespace.kubectl("get infer -o wide").await);

    load.await.unwrap();
    assert_eq!(namespace.status("healthy").await["health"], "OK");
    assert_eq!(condition(&namespace.status("missing").await, "Ready")["status"], "False");
    assert_eq!(condition(&namespace.status("gpu").await, "ScalingLimited")["reason"], "NoCapacity");
    let url = format!("{}/completions", namespace.gateway_url("missing"));
    let refusal = testkit(&["send", &url, "{}"]).await.unwrap();
    assert!(refusal.starts_with("503 ") && refusal.contains("ModelNotFound"), "{refusal}");
    let crashed = namespace.status("words").await.to_string();
    assert!(crashed.contains("Check engine.args") && !crashed.contains("--no-such-flag"), "{crashed}");
    assert_eq!(namespace.get("service taken").await["spec"]["ports"][0]["port"], 5432);
    assert_eq!(namespace.get("deployment taken").await, Value::Null);

    namespace.kubectl("delete service taken").await;
    for name in ["missing", "unreadable", "label"] {
        namespace.apply(&fake(name, json!({}))).await;
    }
    for name in ["taken", "missing", "unreadable", "label"] {
        namespace.until_serving(name, 1).await;
    }
}
