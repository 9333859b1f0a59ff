//! Numbered streams through the gateway, while everything that can be done to a service is done to it.

use serde_json::{Value, json};
use weir_testkit::numbered::Summary;

use crate::harness::commands::{PATIENCE, install, run};
use crate::harness::disruption::{pause_api_server, signal_container};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{condition, fake};
use crate::support::eventually;

const SLOTS: usize = 4;

async fn start(namespace: &Namespace) {
    let witness = format!("http://client.{}.svc", namespace.name);
    let engine = json!({"slots": SLOTS, "args": ["--tokens-per-second", "20", "--witness", witness]});
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": engine}))).await;
    namespace.until_serving("chat", 2).await;
    let container = json!({
        "name": "client", "image": "localhost/weir-testkit:dev",
        "command": ["weir-testkit", "numbered", "--clients", "6", "--url", namespace.gateway_url("chat")],
        "securityContext": {
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": true,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    let metadata = json!({"name": "client", "labels": {"app": "client"}});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    let service = json!({"selector": {"app": "client"}, "ports": [{"port": 80, "targetPort": 8000}]});
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service})).await;
    namespace.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})).await;
    // The engines cannot reach the client until its Service has it.
    let is_clean = |summary: &Option<Summary>| summary.as_ref().is_some_and(|it| it.sent > 0 && it.troubled.is_empty());
    eventually(PATIENCE, async || summary(namespace).await, is_clean).await;
}

async fn summary(namespace: &Namespace) -> Option<Summary> {
    let get = format!("get --raw /api/v1/namespaces/{}/pods/client:8000/proxy/summary", namespace.name);
    serde_json::from_str(&run(&mut namespace.command(&get), "").await.ok()?).ok()
}

async fn scale_and_roll(namespace: &Namespace, round: u32) {
    for replicas in [3, 1, 2] {
        namespace.kubectl(&format!("scale infer chat --replicas {replicas}")).await;
        namespace.until("chat", |status| status["readyReplicas"] == replicas).await;
    }
    namespace.patch("infer chat", &json!({"spec": {"engine": {"contextLength": 100 + round}}})).await;
    namespace.until_rolled_out("chat", 2).await;
    let pods = namespace.pod_names("chat").await;
    eventually(PATIENCE, async || namespace.evict(&pods[0]).await, Result::is_ok).await.unwrap();
    eventually(PATIENCE, async || namespace.get(&format!("pod {}", pods[0])).await, Value::is_null).await;
    namespace.until_serving("chat", 2).await;
}

/// It restarts no model until it is asked to.
async fn upgrade(namespace: &Namespace, tag: &str) {
    let before = namespace.pod_names("chat").await;
    install(&format!("--set image.tag={tag}")).await.unwrap();
    namespace.settle("operator").await;
    namespace.until("chat", |status| condition(status, "UpToDate")["reason"] == "RestartPending").await;
    assert_eq!(namespace.pod_names("chat").await, before);

    namespace.kubectl("rollout restart deployment/chat").await;
    namespace.until_rolled_out("chat", 2).await;
    for pod in namespace.pods("chat").await {
        assert_eq!(pod["spec"]["initContainers"][2]["image"], format!("localhost/weir:{tag}"));
    }
}

async fn kill(namespace: &Namespace, container: &str) {
    let busy = namespace.until("chat", |status| status["pods"][0]["inFlight"].as_u64() > Some(1)).await;
    let victim = busy["pods"][0]["name"].as_str().unwrap();
    signal_container(&namespace.get(&format!("pod {victim}")).await, container, "KILL").await;
    let Summary { sent, troubled } = summary(namespace).await.unwrap();
    println!("Killing the {container} touched {} of {sent} requests.", troubled.len());
    assert!((1..=SLOTS).contains(&troubled.len()), "{troubled:#?}");
    for fate in troubled.values() {
        assert_eq!(fate.pods[0], victim, "{fate:?}");
        // One that had sent nothing yet is given to another pod.
        let is_clear = |error: &String| fate.pods.len() == 1 && error.contains(r#""code":"engine_failed""#);
        assert!(fate.error.as_ref().map_or(fate.pods.len() == 2, is_clear), "{fate:?}");
    }
    namespace.kubectl(&format!("wait pod/{victim} --for=condition=Ready --timeout=2m")).await;
    namespace.until_serving("chat", 2).await;
}

/// `make bench` runs more rounds.
#[tokio::test]
async fn no_request_is_lost_cut_or_run_twice_unless_its_own_pod_is_killed() {
    let namespace = Namespace::alone("chaos").await;
    let rounds = std::env::var("WEIR_CHAOS_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    start(&namespace).await;
    for round in 0..rounds {
        scale_and_roll(&namespace, round).await;
        upgrade(&namespace, ["next", "dev"][round as usize % 2]).await;
        signal_container(&namespace.leader().await, "operator", "KILL").await;
        pause_api_server().await;
        scale_and_roll(&namespace, rounds + round).await;
        let Summary { sent, troubled } = summary(&namespace).await.unwrap();
        println!("Round {round}: {} of {sent} requests were lost, cut or run twice.", troubled.len());
        assert!(sent > 100 && troubled.is_empty(), "{troubled:#?}");
        kill(&namespace, "engine").await;
        kill(&namespace, "sidecar").await;
    }
    install("").await.unwrap();
    namespace.settle("operator").await;
    namespace.settle("gateway").await;
}
