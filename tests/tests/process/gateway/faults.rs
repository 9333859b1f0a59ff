//! Pods and gateways that go, with warning and without.

use serde_json::json;
use weir_testkit::engine::{ErrorFault, Faults};

use super::harness::{Gateway, assert_whole, service, stream};
use crate::harness::{PATIENCE, Pod, text};
use crate::support::{eventually, metric};

async fn two_pods() -> [Pod; 2] {
    let mut pods =
        [Pod::start("", "--slots 1 --stall-timeout 1s").await, Pod::start("", "--slots 1 --stall-timeout 1s").await];
    // With nothing to choose by, the gateway takes the first.
    pods.sort_by_key(|pod| pod.sidecar.url("inference").rsplit(':').next().unwrap().parse::<u16>().unwrap());
    pods
}

#[tokio::test]
async fn a_request_moves_on_from_an_engine_or_a_sidecar_that_dies_before_the_answer() {
    for streamed in [true, false] {
        let pods = two_pods().await;
        let gateway = Gateway::of(service(1, &pods, json!({}))).await;
        pods[0].set_faults(Faults { doomed: true, ..Faults::default() }).await;
        assert!(text(gateway.chat(json!({"stream": streamed}))).await.contains("wé"));
        assert_eq!(metric(&text(gateway.admin("/metrics")).await, "weir_gateway_retries_total", ""), Some(1.0));
    }

    let mut pods = two_pods().await;
    let gateway = Gateway::of(service(1, &pods, json!({}))).await;
    let answer = gateway.begin(gateway.chat(json!({"max_tokens": 300}))).await;
    pods[0].until(|report| report.running == 1).await;
    pods[0].sidecar.kill().await;
    assert_eq!(answer.await.unwrap().matches("wé").count(), 300);
    assert_whole(&text(gateway.chat(stream(1))).await);
}

#[tokio::test]
async fn a_stream_that_has_begun_is_never_sent_again_and_ends_with_an_error() {
    let mut pods = two_pods().await;
    let gateway = Gateway::of(service(1, &pods, json!({}))).await;
    let cut = text(gateway.chat(json!({"stream": true, "fault": "cut"}))).await;
    let mut response = gateway.chat(stream(100_000)).send().await.unwrap();
    response.chunk().await.unwrap();
    pods[0].sidecar.kill().await;
    for broken in [cut, response.text().await.unwrap()] {
        let last = broken.trim_end().rsplit("\n\n").next().unwrap();
        assert!(last.starts_with(r#"data: {"error":"#) && broken.matches("engine_failed").count() == 1, "{broken}");
    }
    assert_eq!(pods[1].seen().await.started, 0);
}

#[tokio::test]
async fn a_request_that_kills_its_engines_is_given_to_two_and_its_client_is_told_not_to_retry() {
    let pods = futures::future::join_all((0..3).map(|_| Pod::start("", "--slots 1"))).await;
    let gateway = Gateway::of(service(1, &pods, json!({}))).await;
    let response = gateway.chat(json!({"fault": "exit"})).send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers()["x-should-retry"].as_bytes()), (502, &b"false"[..]));
    assert!(response.text().await.unwrap().contains(r#""code":"engine_failed""#));
    assert_whole(&text(gateway.chat(stream(1))).await);
    assert_eq!(gateway.until(|_| true).await.failed, 1);
}

#[tokio::test]
async fn a_stalled_pod_gets_no_work_and_a_client_that_leaves_frees_its_slot() {
    let pods = two_pods().await;
    let gateway = Gateway::of(service(1, &pods, json!({}))).await;
    let frozen = gateway.begin(gateway.chat(json!({"stream": true, "fault": "freeze"}))).await;
    eventually(PATIENCE, async || pods[0].health().await, |health| health["reason"] == "EngineStalled").await;
    frozen.abort();
    pods[0].until(|report| report.in_flight() == 0).await;
    for _ in 0..3 {
        assert_whole(&text(gateway.chat(stream(1))).await);
    }
    assert_eq!([pods[0].seen().await.started, pods[1].seen().await.started], [1, 3]);
}

#[tokio::test]
async fn on_sigterm_it_turns_unready_and_finishes_what_runs_and_what_waits() {
    let pod = Pod::start("", "--slots 1").await;
    let mut gateway = Gateway::of(service(1, [&pod], json!({}))).await;
    let mut answers =
        vec![gateway.begin(gateway.chat(stream(500))).await, gateway.begin(gateway.chat(stream(5))).await];
    // A connection that is idle must not keep it running.
    let pool = weir_testkit::client::http(true).unwrap();
    text(pool.get(format!("{}/v1/models", gateway.process.url("inference")))).await;
    gateway.process.terminate();
    eventually(PATIENCE, async || gateway.admin("/readyz").send().await.unwrap().status(), |status| status == &503)
        .await;
    answers.push(gateway.begin(gateway.chat(stream(5))).await);
    for answer in answers {
        assert_whole(&answer.await.unwrap());
    }
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_gateway_with_the_wrong_token_still_takes_a_request_from_a_full_engine_to_another() {
    let flags = "--slots 1 --gateway-token right";
    let pods = [Pod::start("", flags).await, Pod::start("", flags).await];
    for full in [0, 1] {
        let error = Some(ErrorFault { status: 503, ..ErrorFault::default() });
        pods[full].set_faults(Faults { error, ..Faults::default() }).await;
        pods[1 - full].set_faults(Faults::default()).await;
        let gateway = Gateway::of(service(1, &pods, json!({"token": "wrong"}))).await;
        assert_whole(&text(gateway.chat(stream(1)).timeout(PATIENCE)).await);
    }
}
