//! What `kubectl wait`, Flux and Argo CD read of a service, through its life.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::commands::run;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::read;

fn lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Object(fields) => {
            table(fields.iter().map(|(name, value)| format!("[{name:?}] = {}", lua(value))).collect())
        }
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Null => "nil".into(),
        other => other.to_string(),
    }
}

/// As in Argo CD, the check runs in Lua 5.1 with none of the libraries.
async fn argo_health(resource: &Value) -> String {
    let patch: Value = serde_yaml::from_str(&read("examples/integrations/argo-cd.yaml")).unwrap();
    let check = patch["data"]["resource.customizations.health.serving.weir.dev_InferenceService"].as_str().unwrap();
    let script =
        format!("io.write(setfenv(function() {check} end, {{obj = {}, ipairs = ipairs}})().status)", lua(resource));
    run(Command::new("lua5.1").arg("-"), &script).await.unwrap()
}

/// Waits for the reason, and returns the conditions of Flux's that hold, and Argo CD's health.
async fn at(namespace: &Namespace, generation: u32, reason: &str) -> (String, String) {
    let status = namespace
        .until("chat", |status| status["observedGeneration"] == generation && status["reason"] == reason)
        .await;
    let holding =
        ["Ready", "Reconciling", "Stalled"].into_iter().filter(|kind| condition(&status, kind)["status"] == "True");
    let resource = json!({"metadata": {"generation": generation}, "status": status});
    (holding.collect::<Vec<_>>().join(" "), argo_health(&resource).await)
}

#[tokio::test]
async fn each_stage_of_a_life_reads_rightly() {
    let namespace = Namespace::new("gitops").await;
    let with = |source: &str, replicas: u32| {
        fake(
            "chat",
            json!({"replicas": replicas, "model": {"source": source}, "engine": {"args": ["--startup", "5s"]}}),
        )
    };
    let is = |flux: &str, argo: &str| (flux.to_owned(), argo.to_owned());
    let created =
        run(&mut namespace.command("create -o json -f -"), &with("file:///absent", 1).to_string()).await.unwrap();
    let created: Value = serde_json::from_str(&created).unwrap();
    assert_eq!((&created["status"]["observedGeneration"], &*argo_health(&created).await), (&json!(-1), "Progressing"));
    assert_eq!(at(&namespace, 1, "ModelNotFound").await, is("Stalled", "Degraded"));

    namespace.apply(&with("file:///models", 1)).await;
    assert_eq!(at(&namespace, 2, "Starting").await, is("Reconciling", "Progressing"));
    namespace.kubectl("wait infer chat --for=condition=Ready --timeout=2m").await;
    namespace.until_rolled_out("chat", 1).await;
    assert_eq!(at(&namespace, 2, "Serving").await, is("Ready", "Healthy"));

    namespace.apply(&with("file:///absent", 1)).await;
    assert_eq!(at(&namespace, 3, "ModelNotFound").await, is("Ready Stalled", "Degraded"));
    namespace.apply(&with("file:///models/notes.txt", 1)).await;
    assert_eq!(at(&namespace, 4, "Serving").await, is("Ready Reconciling", "Progressing"));
    namespace.apply(&with("file:///models/notes.txt", 0)).await;
    assert_eq!(at(&namespace, 5, "ScaledToZero").await.1, "Suspended");
    namespace.patch("infer chat", &json!({"spec": {"replicas": 1, "pod": {"nodeSelector": {"zone": "coming"}}}})).await;
    assert_eq!(at(&namespace, 6, "Unschedulable").await, is("Reconciling", "Progressing"));
    namespace
        .patch("infer chat", &json!({"spec": {"engine": {"args": ["--wrong"]}, "pod": {"nodeSelector": null}}}))
        .await;
    assert_eq!(at(&namespace, 7, "EngineCrashed").await, is("Reconciling", "Degraded"));
}
