//! The operator and the gateway restart, and no service notices.

use serde_json::json;

use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;

#[tokio::test]
async fn a_new_operator_takes_over_without_touching_the_pods_or_forgetting_decisions() {
    let namespace = Namespace::alone("takeover").await;
    namespace.apply(&fake("chat", json!({"replicas": 2}))).await;
    let before = namespace.until_serving("chat", 2).await;
    let (pods, events) = (namespace.kubectl("get pods -o name").await, namespace.events().await.len());
    let load = namespace.load("chat", "--clients 1 --duration 10s");

    namespace.restart("operator").await;
    namespace.apply(&fake("chat", json!({"replicas": 1, "scaling": {"maxReplicas": 5, "scaleDownDelay": "1h"}}))).await;
    let after = namespace.until("chat", |status| status["observedGeneration"] == 2).await;
    load.await.unwrap();

    assert_eq!((&after["desiredReplicas"], &after["decisions"]), (&json!(2), &before["decisions"]));
    assert_eq!((namespace.kubectl("get pods -o name").await, namespace.events().await.len()), (pods, events));
}

#[tokio::test]
async fn a_count_set_through_scale_survives_reconciles_and_a_restart() {
    let namespace = Namespace::alone("external").await;
    namespace.apply(&fake("chat", json!({"scaling": {"mode": "Manual"}}))).await;
    namespace.kubectl("scale infer chat --replicas 4").await;
    namespace.until_serving("chat", 4).await;
    // Any change of the count would raise the generation.
    let deployment =
        async || namespace.kubectl("get deployment chat -o jsonpath={.metadata.generation},{.spec.replicas}").await;
    let before = deployment().await;
    for edit in 1..=20 {
        namespace.patch("infer chat", &json!({"spec": {"scaling": {"scaleDownDelay": format!("{edit}s")}}})).await;
        namespace.until("chat", |status| status["observedGeneration"] == edit + 2).await;
    }
    namespace.restart("operator").await;
    namespace.patch("infer chat", &json!({"spec": {"scaling": null}})).await;
    namespace.until("chat", |status| status["observedGeneration"] == 23).await;
    assert!(before.ends_with(",4") && deployment().await == before);
}

#[tokio::test]
async fn a_rolling_restart_of_the_gateway_fails_no_request() {
    let namespace = Namespace::alone("restart").await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 8}}))).await;
    namespace.until_serving("chat", 1).await;
    let url = namespace.gateway_url("chat");
    // The long streams outlast the time for which a draining gateway listens.
    let long = namespace.load_at(&url, "--clients 4 --duration 0s --tokens 2500");
    let loads = [namespace.steady_load(&url, "--clients 4"), namespace.steady_load(&url, "--clients 4 --keep-alive")];
    namespace.until("chat", |status| status["reason"] == "HighLoad").await;
    namespace.restart("gateway").await;
    long.await.unwrap();
    for load in loads {
        load.stop().await;
    }
}
