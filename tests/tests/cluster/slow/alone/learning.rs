//! What the policy learns from real sidecars, and how long it keeps it.

use serde_json::{Value, json};

use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;

#[tokio::test]
async fn what_is_learned_survives_zero_replicas_a_restart_and_another_model() {
    let namespace = Namespace::alone("learning").await;
    let scaling =
        json!({"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "10s", "target": {"timeToFirstToken": "50ms"}});
    let engine = json!({"slots": 8, "args": ["--step", "100ms", "--step-per-request", "20ms"]});
    namespace.apply(&fake("chat", json!({"engine": engine, "scaling": scaling}))).await;
    namespace.until_serving("chat", 1).await;
    let url = namespace.gateway_url("chat");
    for clients in [1, 4, 2] {
        namespace.load_at(&url, &format!("--clients {clients} --duration 4s --tokens 10")).await.unwrap();
    }
    let is_missed =
        |(reason, message): &(String, String)| reason == "TargetMissed" && message.contains("the target is 95%");
    assert!(namespace.events().await.iter().any(is_missed));

    let rate = |status: &Value| status["learned"]["decodeTokensPerSecond"].as_f64();
    let asleep = namespace.until("chat", |status| status["reason"] == "ScaledToZero").await;
    // It has never had more than half of its slots taken. With all eight, a step takes 260 ms.
    assert!(rate(&asleep).is_some_and(|rate| (25.0..38.0).contains(&rate)), "{asleep}");

    // Both at once, or the follower would lead for a moment, with what it has learned for itself.
    namespace.kubectl("-n weir-system delete pods -l app.kubernetes.io/component=operator").await;
    namespace.settle("operator").await;
    namespace.patch("infer chat", &json!({"spec": {"scaling": {"maxReplicas": 2}}})).await;
    assert_eq!(rate(&namespace.until("chat", |status| status["observedGeneration"] == 2).await), rate(&asleep));
    namespace.patch("infer chat", &json!({"spec": {"model": {"source": "file:///models"}}})).await;
    assert_eq!(rate(&namespace.until("chat", |status| status["observedGeneration"] == 3).await), rate(&asleep));
}
