//! When nothing is written.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::{eventually, metric};

#[tokio::test]
async fn a_hundred_services_at_rest_cause_no_write_and_steady_load_one_in_ten_seconds() {
    let namespace = Namespace::new("rest").await;
    // The API server then counts the operator's writes to this namespace, those that change nothing too.
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"name": "weir-operator", "namespace": "weir-system"}}],
        "resourceRules": [{"verbs": ["create", "update", "patch", "delete"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [namespace.name]}],
    });
    let schema =
        json!({"matchingPrecedence": 500, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]});
    let kind = "FlowSchema";
    namespace.apply(&json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": namespace.name}, "spec": schema})).await;
    let writes = async || {
        let metrics = namespace.kubectl("get --raw /metrics").await;
        metric(&metrics, "apiserver_flowcontrol_dispatched_requests_total", &format!("\"{}\"", namespace.name)).unwrap()
    };

    namespace.apply(&fake("chat", json!({"engine": {"slots": 4}, "scaling": {"maxReplicas": 3}}))).await;
    namespace.until_serving("chat", 1).await;
    // A moment later it notes on the Deployment that these pods have served, and applies the other children with it.
    let note = async || namespace.kubectl("get deployment chat -o jsonpath={.metadata.annotations.*}").await;
    eventually(PATIENCE, note, |note| note.contains(r#""isProven":true"#)).await;
    let further_writes = async || {
        let before = writes().await;
        sleep(Duration::from_secs(2)).await;
        writes().await - before
    };
    eventually(PATIENCE, further_writes, |&count| count == 0.0).await;
    let (began, before) = (Instant::now(), writes().await);
    namespace.load("chat", "--clients 2 --duration 21s").await.unwrap();
    let under_load = writes().await - before;
    assert!((1.0..=began.elapsed().as_secs_f64() / 10.0 + 1.0).contains(&under_load), "{under_load} writes");

    let status = namespace
        .until("chat", |status| status["load"]["tokensPerSecond"] == 0.0 && status["load"]["inFlight"] == 0)
        .await;
    assert_eq!(status["load"]["meanOutputTokens"], 24.0);
    let idle: Vec<_> = (0..99).map(|number| fake(&format!("idle-{number}"), json!({"replicas": 0}))).collect();
    namespace.apply(&json!({"apiVersion": "v1", "kind": "List", "items": idle})).await;
    let at_rest = async || namespace.kubectl("get infer").await.matches("ScaledToZero").count();
    eventually(PATIENCE, at_rest, |&count| count == 99).await;
    // A new Deployment starts one pod before its count is written, and status lists that pod until it has gone.
    let pods_and_counts = async || {
        let counts = namespace.kubectl("get deployments -o jsonpath={.items[*].status.replicas}").await;
        (namespace.list("pods").await.len(), counts.trim().to_owned())
    };
    eventually(PATIENCE, pods_and_counts, |(pods, counts)| *pods == 1 && counts == "1").await;
    sleep(Duration::from_secs(12)).await;
    let before = writes().await;
    assert!(testkit(&["send", &format!("{}/health", namespace.url("chat"))]).await.unwrap().starts_with("200 "));
    sleep(Duration::from_mins(5)).await;
    assert_eq!(writes().await, before);
    // So that their removal slows no test that has the cluster alone.
    namespace.kubectl("delete infer --all --wait=false").await;
    eventually(PATIENCE, async || namespace.kubectl("get replicasets,services,pdb -o name").await, String::is_empty)
        .await;
}
