//! The leader and the API server can go, and inference does not notice.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, run};
use crate::harness::disruption::{signal_api_server, signal_container};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn another_leads_within_three_seconds_of_a_clean_exit_and_twenty_of_a_kill() {
    let namespace = Namespace::alone("election").await;
    // A leader that is stopped stays as dead as one whose node has gone. One that is killed would be restarted.
    for (signal, limit) in [("TERM", 3), ("STOP", 20)] {
        namespace.settle("operator").await;
        let leader = namespace.leader().await;
        signal_container(&leader, "operator", signal).await;
        let signalled = SystemTime::now();
        let is_another =
            |lease: &Value| lease["holderIdentity"].as_str().is_some_and(|it| leader["metadata"]["name"] != it);
        let lease = eventually(PATIENCE, async || namespace.lease().await, is_another).await;
        let acquired = humantime::parse_rfc3339(lease["acquireTime"].as_str().unwrap()).unwrap();
        let took = acquired.duration_since(signalled).unwrap_or_default();
        println!("{took:?} after {signal}");
        assert!(took < Duration::from_secs(limit));
        if signal == "STOP" {
            signal_container(&leader, "operator", "CONT").await;
            let metrics = format!(
                "get --raw /api/v1/namespaces/weir-system/pods/{}:8080/proxy/metrics",
                leader["metadata"]["name"].as_str().unwrap()
            );
            eventually(
                PATIENCE,
                async || namespace.kubectl(&metrics).await,
                |it| it.contains("weir_operator_leader 0"),
            )
            .await;
        }
    }
    namespace.settle("operator").await;
}

#[tokio::test]
async fn an_edit_is_acted_on_soon_after_every_watch_has_been_cut_and_has_expired() {
    let namespace = Namespace::alone("watches").await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 2}}))).await;
    namespace.until_serving("chat", 1).await;
    // From a pod of its own, since `kubectl exec` would end with the API server.
    let client =
        format!("-n weir-test run {} --image localhost/weir-testkit:dev --restart Never --command --", namespace.name);
    namespace
        .kubectl(&format!(
            "{client} weir-testkit load --clients 2 --duration 40s --url {}",
            namespace.gateway_url("chat")
        ))
        .await;
    namespace.until("chat", |status| status["load"]["inFlight"].as_u64() > Some(0)).await;
    let operators = async || namespace.kubectl("-n weir-system get pods -o jsonpath={..containerID}").await;
    let before = operators().await;

    // A new API server has no history, so it answers 410 to every watch that comes back.
    for _ in 0..2 {
        signal_api_server("KILL").await;
        eventually(PATIENCE, async || run(&mut namespace.command("get --raw /readyz"), "").await, Result::is_ok)
            .await
            .unwrap();
    }
    namespace.kubectl("scale infer chat --replicas 2").await;
    let count = async || namespace.get("deployment chat").await["spec"]["replicas"].take();
    eventually(Duration::from_secs(30), count, |count| *count == 2).await;
    let log =
        async || namespace.kubectl("-n weir-system logs -l app.kubernetes.io/component=operator --tail 200").await;
    eventually(PATIENCE, log, |log| log.contains("too old resource version")).await;

    namespace.until_serving("chat", 2).await;
    namespace
        .kubectl(&format!(
            "-n weir-test wait pod/{} --for=jsonpath={{.status.phase}}=Succeeded --timeout=2m",
            namespace.name
        ))
        .await;
    assert_eq!(operators().await, before);
}
