//! Sidecars believe the gateways' offers and nobody else's, before and after the key is replaced.

use serde_json::{Value, json};

use crate::harness::commands::{PATIENCE, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{fake, pod_address};
use crate::support::eventually;

#[tokio::test]
async fn only_a_gateway_makes_offers_and_a_new_key_fails_no_request_and_restarts_no_model_pod() {
    let namespace = Namespace::alone("offers").await;
    namespace.apply(&fake("chat", json!({"engine": {"slots": 8}}))).await;
    namespace.until_rolled_out("chat", 1).await;
    let restarts = namespace.restart_counts("chat").await;
    let pod = async || namespace.pods("chat").await.remove(0);
    let report_url = format!("http://{}/report", pod_address(&pod().await, 9090));
    // A sidecar counts a request as its own arrival unless it came as an offer.
    let arrivals = async || {
        let answer = testkit(&["send", &report_url]).await.unwrap();
        let report: Value = serde_json::from_str(answer.strip_prefix("200 ").unwrap()).unwrap();
        report["totals"]["arrived"].as_u64().unwrap()
    };
    let is_believed = async |url: String| {
        let before = arrivals().await;
        let url = format!("{url}/completions");
        let answer = testkit(&["send", "--header", r#"Weir-Offer:{"waitedMillis":9000000}"#, &url, "{}"]).await;
        assert!(answer.as_ref().unwrap().starts_with("200 "), "{answer:?}");
        arrivals().await == before
    };
    assert!(is_believed(namespace.gateway_url("chat")).await);
    assert!(!is_believed(namespace.url("chat")).await);

    let settings = async || pod().await["metadata"]["annotations"]["serving.weir.dev/settings"].take();
    let old_settings = settings().await;
    let load = namespace.steady_load(&namespace.gateway_url("chat"), "--clients 2");
    namespace.patch("-n weir-system secret weir-gateway-key", &json!({"data": null})).await;
    eventually(PATIENCE, settings, |settings| *settings != old_settings).await;
    namespace.settle("operator").await;
    namespace.until_rolled_out("chat", 1).await;
    load.stop().await;
    eventually(PATIENCE, async || is_believed(namespace.gateway_url("chat")).await, |&believed| believed).await;
    assert_eq!(namespace.restart_counts("chat").await, restarts);
}
