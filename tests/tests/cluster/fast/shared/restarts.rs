//! A container that dies or hangs is restarted, and no other is.

use serde_json::json;

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::disruption::signal_container;
use crate::harness::namespace::Namespace;
use crate::harness::resources::{container_status, fake};
use crate::support::eventually;

#[tokio::test]
async fn a_stalled_engine_is_critical_and_is_restarted_and_serves_again() {
    let namespace = Namespace::new("stall").await;
    namespace.apply(&fake("chat", json!({"health": {"stallTimeout": "2s"}}))).await;
    namespace.until_serving("chat", 1).await;
    let url = format!("{}/chat/completions", namespace.url("chat"));
    let frozen = tokio::spawn(async move { testkit(&["send", &url, r#"{"stream": true, "fault": "freeze"}"#]).await });
    let status = namespace.until("chat", |status| status["reason"] == "EngineStalled").await;
    assert_eq!((&status["health"], &status["readyReplicas"]), (&json!("Critical"), &json!(0)));

    assert!(frozen.await.unwrap().unwrap().contains("engine_failed"));
    namespace.until_serving("chat", 1).await;
    namespace.load("chat", "--clients 1 --duration 0s").await.unwrap();
    let pod = namespace.pods("chat").await.remove(0);
    assert_eq!(container_status(&pod, "engine")["restartCount"], 1);
    assert_eq!(container_status(&pod, "sidecar")["restartCount"], 0);
}

#[tokio::test]
async fn an_engine_that_dies_is_critical_and_serves_again_after_its_restart() {
    let namespace = Namespace::new("dies").await;
    namespace.apply(&fake("chat", json!({"engine": {"args": ["--startup", "3s"]}}))).await;
    namespace.until_serving("chat", 1).await;
    let url = format!("{}/chat/completions", namespace.url("chat"));
    assert!(testkit(&["send", &url, r#"{"fault": "exit"}"#]).await.unwrap().starts_with("502 "));
    let status = namespace.until("chat", |status| status["reason"] == "EngineCrashed").await;
    assert_eq!(status["health"], "Critical");
    assert!(status["message"].as_str().unwrap().contains("exited with code 3"));
    namespace.until_serving("chat", 1).await;
    namespace.load("chat", "--clients 1 --duration 0s").await.unwrap();
}

#[tokio::test]
async fn a_sidecar_that_hangs_is_restarted_and_its_engine_is_not() {
    let namespace = Namespace::new("hang").await;
    namespace.apply(&fake("chat", json!({}))).await;
    namespace.until_serving("chat", 1).await;
    let pod = namespace.pods("chat").await.remove(0);
    let uid = pod["metadata"]["uid"].as_str().unwrap();

    signal_container(&pod, "sidecar", "STOP").await;
    let restarts = async || namespace.restart_counts("chat").await[uid].take();
    eventually(PATIENCE, &restarts, |counts| counts["sidecar"] == 1).await;
    namespace.until_serving("chat", 1).await;
    for url in [namespace.gateway_url("chat"), namespace.url("chat")] {
        namespace.load_at(&url, "--clients 1 --duration 0s").await.unwrap();
    }
    assert_eq!(restarts().await, json!({"install": 0, "fetch": 0, "sidecar": 1, "engine": 0}));
}
