//! How pods go without cutting a stream. The fake engine dies on SIGTERM.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::fake;
use crate::support::eventually;

#[tokio::test]
async fn a_rollout_during_a_scale_down_cuts_no_stream_and_no_kept_connection() {
    let namespace = Namespace::new("drain").await;
    let spec =
        |context_length| fake("chat", json!({"replicas": 3, "engine": {"slots": 32, "contextLength": context_length}}));
    namespace.apply(&spec(100)).await;
    namespace.until_serving("chat", 3).await;
    // The long streams outlast the time for which a draining pod listens.
    let loads = [
        namespace.load("chat", "--clients 24 --duration 0s --tokens 3000"),
        namespace.load("chat", "--clients 3 --duration 45s"),
        namespace.load_at(&namespace.gateway_url("chat"), "--clients 3 --duration 45s"),
        namespace.load("chat", "--clients 6 --duration 45s --keep-alive"),
    ];
    namespace.until("chat", |status| status["load"]["inFlight"].as_u64() >= Some(24)).await;
    namespace.kubectl("scale infer chat --replicas 1").await;
    let is_draining = |pod: &Value| pod["reason"] == "Draining" && pod["inFlight"].as_u64() > Some(0);
    namespace.until("chat", |status| status["pods"].as_array().unwrap().iter().any(is_draining)).await;
    namespace.kubectl(r#"patch infer chat --type merge -p {"spec":{"engine":{"contextLength":200}}}"#).await;

    for load in loads {
        load.await.unwrap();
    }
    let pods = eventually(PATIENCE, async || namespace.list("pods").await, |pods| pods.len() == 1).await;
    assert!(pods[0].to_string().contains(r#"{"name":"WEIR_CONTEXT_LENGTH","value":"200"}"#));
}

#[tokio::test]
async fn an_eviction_and_a_delete_wait_for_streams_but_only_up_to_the_drain_timeout() {
    let namespace = Namespace::new("evict").await;
    namespace.apply(&fake("chat", json!({"replicas": 2, "engine": {"slots": 4, "args": ["--startup", "8s"]}}))).await;
    namespace.apply(&fake("hasty", json!({"drainTimeout": "2s"}))).await;
    namespace.until_serving("chat", 2).await;
    namespace.until_serving("hasty", 1).await;
    let streams = namespace.load_at(&namespace.gateway_url("chat"), "--clients 6 --duration 0s --tokens 2500");
    let url = format!("{}/chat/completions", namespace.gateway_url("hasty"));
    let endless =
        tokio::spawn(async move { testkit(&["send", &url, r#"{"stream": true, "max_tokens": 99999}"#]).await });
    namespace.until("chat", |status| status["load"]["inFlight"] == 6).await;
    namespace.until("hasty", |status| status["load"]["inFlight"] == 1).await;

    // While the first pod's replacement starts, the budget must hold the second eviction back.
    let pods = namespace.pod_names("chat").await;
    eventually(PATIENCE, async || namespace.evict(&pods[0]).await, Result::is_ok).await.unwrap();
    assert!(namespace.evict(&pods[1]).await.unwrap_err().contains("disruption budget"));
    namespace.kubectl("delete infer chat").await;
    namespace.kubectl("create quota none --hard pods=0").await;
    let only_pod = namespace.pod_names("hasty").await.remove(0);
    assert!(namespace.evict(&only_pod).await.unwrap_err().contains("disruption budget"));
    namespace.kubectl(&format!("delete pod {only_pod} --wait=false")).await;

    assert!(endless.await.unwrap().unwrap().trim_end().ends_with(r#""code":"engine_failed"}}"#));
    streams.await.unwrap();
    namespace.until("hasty", |status| status["reason"] == "QuotaExceeded").await;
    eventually(PATIENCE, async || namespace.list("pods").await.len(), |&left| left == 0).await;
}
