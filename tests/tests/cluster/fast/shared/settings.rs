//! Keys, queue limits and health thresholds reach pods that are running.

use serde_json::json;

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn keys_come_from_the_secret_and_change_with_no_restart() {
    let namespace = Namespace::new("keys").await;
    let secret =
        |key| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"team": key}});
    namespace.apply(&secret("old\n")).await;
    namespace.apply(&fake("chat", json!({"apiKeySecret": "keys"}))).await;
    namespace.until_serving("chat", 1).await;
    let restarts = namespace.restart_counts("chat").await;
    let url = format!("{}/chat/completions", namespace.url("chat"));
    let status = async |key| testkit(&["send", "--key", key, &url, "{}"]).await.unwrap()[..3].to_owned();
    let statuses = async || [status("old").await, status("new").await];
    assert_eq!(statuses().await, ["200", "401"]);

    namespace.apply(&secret("new")).await;
    // Any change to a pod makes the kubelet refresh its volumes now, and not within a minute.
    namespace.kubectl("annotate pods --all refreshed=yes").await;
    eventually(PATIENCE, statuses, |statuses| *statuses == ["401", "200"]).await;
    assert_eq!(namespace.restart_counts("chat").await, restarts);
}

#[tokio::test]
async fn keys_limits_and_thresholds_that_are_added_take_effect_with_no_restart() {
    let namespace = Namespace::new("settings").await;
    namespace.kubectl("create secret generic keys --from-literal team=right").await;
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.until_rolled_out("chat", 1).await;
    let restarts = namespace.restart_counts("chat").await;
    assert_eq!(namespace.codes_for_key("chat", "made-up").await, [Some(200); 2]);

    let health = json!({"warningLoadPercent": 120, "criticalLoadPercent": 150});
    let settings = json!({"apiKeySecret": "keys", "queue": {"maxLength": 5}, "health": health});
    namespace.patch("infer chat", &json!({"spec": settings})).await;
    namespace.until_rolled_out("chat", 1).await;
    assert_eq!(namespace.codes_for_key("chat", "made-up").await, [Some(401); 2]);
    assert_eq!(namespace.codes_for_key("chat", "right").await, [Some(200); 2]);

    // With the default thresholds, two requests for one slot are only a Warning.
    let load = namespace.steady_load(&namespace.url("chat"), "--clients 2 --key right");
    namespace.until("chat", |status| status["pods"][0]["reason"] == "Overloaded").await;
    load.stop().await;
    let burst = format!("load --url {} --clients 12 --duration 0s --tokens 200 --key right", namespace.url("chat"));
    let failure = testkit(&burst.split(' ').collect::<Vec<_>>()).await.unwrap_err();
    assert!(failure.contains("queue_full"), "{failure}");

    namespace.patch("infer chat", &json!({"spec": {"apiKeySecret": "typo"}})).await;
    let status =
        namespace.until("chat", |status| status["reason"] == "SecretNotFound" && status["readyReplicas"] == 0).await;
    assert_eq!(status["health"], "Critical");
    eventually(PATIENCE, async || namespace.codes_for_key("chat", "right").await, |codes| *codes == [Some(401); 2])
        .await;
    assert_eq!(namespace.codes_for_key("chat", "made-up").await, [Some(401); 2]);

    namespace.patch("infer chat", &json!({"spec": {"apiKeySecret": "keys"}})).await;
    namespace.until_rolled_out("chat", 1).await;
    assert_eq!(namespace.codes_for_key("chat", "right").await, [Some(200); 2]);
    assert_eq!(namespace.restart_counts("chat").await, restarts);
}
