//! Services that sleep, and the requests at the gateway that wake them.

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::harness::commands::{PATIENCE, run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::eventually;

fn sleeper(changes: Value) -> Value {
    let mut resource = fake("chat", changes);
    resource["spec"]["scaling"] = json!({"minReplicas": 0, "maxReplicas": 4, "idleTimeout": "3s"});
    resource
}

async fn ask(namespace: &Namespace, flags: &[&str]) -> String {
    let url = format!("{}/chat/completions", namespace.gateway_url("chat"));
    testkit(&[&["send", &url, "{}"], flags].concat()).await.unwrap()
}

#[tokio::test]
async fn each_single_request_wakes_it_even_while_the_last_pod_is_going() {
    let namespace = Namespace::new("wake").await;
    namespace.apply(&sleeper(json!({}))).await;
    let history = namespace.watch();
    for is_gone in [true, false, true] {
        let status = namespace.until("chat", |status| status["desiredReplicas"] == 0).await;
        if is_gone {
            eventually(PATIENCE, async || namespace.list("pods").await, Vec::is_empty).await;
            let status = namespace.until("chat", |status| status["reason"] == "ScaledToZero").await;
            assert_eq!((&status["health"], &condition(&status, "Ready")["status"]), (&json!("OK"), &json!("True")));
        }
        assert!(status["learned"]["coldStartSeconds"].is_number());
        let asked = Instant::now();
        assert!(ask(&namespace, &[]).await.starts_with("200 "));
        history.first(asked, |status| status["readyReplicas"] == 1).await;
    }
    assert!(history.changes("desiredReplicas").iter().all(|count| count.as_u64() <= Some(1)));
    let events = namespace.events().await;
    assert_eq!(events.iter().filter(|(_, message)| message.starts_with("From 0 to 1. A request has come")).count(), 3);
}

#[tokio::test]
async fn a_load_that_outlasts_the_wait_and_the_idle_timeout_finishes_with_no_restart() {
    let namespace = Namespace::new("slow").await;
    namespace.apply(&sleeper(json!({"engine": {"args": ["--startup", "25s"]}, "queue": {"maxWait": "4s"}}))).await;
    eventually(PATIENCE, async || namespace.list("pods").await.len(), |&pods| pods == 1).await;
    let (history, began) = (namespace.watch(), Instant::now());
    let refused = ask(&namespace, &[]).await;
    assert!(refused.starts_with("503 ") && refused.contains("queue_timeout"), "{refused}");
    let ready = history.first(began, |status| status["readyReplicas"] == 1).await;
    assert!(ready < history.first(began, |status| status["desiredReplicas"] == 0).await);
    let started =
        namespace.list("events --field-selector reason=Started,involvedObject.fieldPath=spec.containers{engine}").await;
    assert_eq!(started.iter().map(|event| &event["count"]).collect::<Vec<_>>(), [1]);
}

#[tokio::test]
async fn a_flood_of_wrong_keys_wakes_one_pod_and_a_service_can_opt_out() {
    let namespace = Namespace::new("strangers").await;
    namespace.kubectl("create secret generic keys --from-literal a=right").await;
    namespace.apply(&sleeper(json!({"apiKeySecret": "keys"}))).await;
    namespace.until("chat", |status| status["reason"] == "ScaledToZero").await;
    let history = namespace.watch();
    let answers = futures::future::join_all((0..8).map(|_| ask(&namespace, &["--key", "wrong"]))).await;
    assert!(answers.iter().all(|answer| answer.starts_with("401 ")), "{answers:?}");
    assert!(ask(&namespace, &["--key", "right"]).await.starts_with("200 "));
    assert_eq!(history.changes("desiredReplicas").iter().filter_map(Value::as_u64).max(), Some(1));

    namespace.patch("infer chat", &json!({"spec": {"gateway": false, "scaling": null}})).await;
    namespace.until("chat", |status| status["url"] == namespace.url("chat")).await;
    eventually(PATIENCE, async || ask(&namespace, &["--key", "right"]).await, |answer| answer.starts_with("404 "))
        .await;
    for (action, allowed) in [("list endpointslices", true), ("get secrets", false), ("patch deployments", false)] {
        let question = format!("auth can-i {action} --as system:serviceaccount:weir-system:weir-gateway");
        assert_eq!(run(&mut namespace.command(&question), "").await.is_ok(), allowed, "{action}");
    }
}
