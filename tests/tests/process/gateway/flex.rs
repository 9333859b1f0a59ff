//! Requests with `service_tier: "flex"`.

use serde_json::{Value, json};
use tokio::task::JoinSet;
use weir_protocol::health::Level;

use super::harness::{Gateway, assert_whole, service, stream};
use crate::harness::{PATIENCE, Pod, refusal, text};
use crate::support::eventually;

fn flex(mut fields: Value) -> Value {
    fields["service_tier"] = "flex".into();
    fields
}

#[tokio::test]
async fn an_endless_backlog_holds_up_no_request_and_is_no_load() {
    let pod = Pod::start("", "--slots 2").await;
    let gateway = Gateway::of(service(2, [&pod], json!({"queue": {"maxLength": 3}}))).await;
    let endless = || gateway.chat(flex(stream(1_000_000)));
    let _backlog: JoinSet<_> = (0..5).map(|_| text(endless())).collect();
    gateway.until(|queue| queue.flex == 3).await;
    assert_eq!(refusal(endless()).await, (429, "resource_unavailable".into()));

    for request in [gateway.chat(stream(3)), pod.chat(stream(3))] {
        assert_whole(&text(request).await);
    }
    let report = pod.until(|report| report.flex == 2).await;
    assert_eq!((report.verdict.level, report.in_flight(), report.totals.failed), (Level::Ok, 0, 0));
    let queue = gateway.until(|queue| queue.flex == 3).await;
    assert_eq!((queue.arrived, queue.refused, queue.failed, queue.refusing), (1, 0, 0, false));
    // The engine has dropped what made way.
    eventually(PATIENCE, async || pod.seen().await.in_flight, |&running| running == 2).await;
}

#[tokio::test]
async fn one_that_makes_way_is_run_again_and_answered_once_and_whole() {
    let pod = Pod::start("", "--slots 1").await;
    let gateway = Gateway::of(service(1, [&pod], json!({}))).await;
    for (fields, started) in [(stream(150), 3), (json!({"max_tokens": 150}), 6)] {
        let answer = tokio::spawn(text(gateway.chat(flex(fields))));
        eventually(PATIENCE, async || pod.seen().await.started, |&now| now == started - 2).await;
        assert_whole(&text(gateway.chat(stream(1))).await);
        let answer = answer.await.unwrap();
        assert_eq!((answer.matches('é').count(), pod.seen().await.started), (150, started));
        assert!(answer.ends_with("data: [DONE]\n\n") || answer.contains(r#""service_tier":"flex""#), "{answer}");
    }
}

#[tokio::test]
async fn straight_at_a_pod_it_is_refused_when_it_has_to_make_way_or_to_wait() {
    let pod = Pod::start("", "--slots 1").await;
    let running = tokio::spawn(refusal(pod.chat(flex(stream(1_000_000)))));
    pod.until(|report| report.flex == 1).await;
    let _ordinary = pod.hold_endless().await;
    for refused in [running.await.unwrap(), refusal(pod.chat(flex(json!({})))).await] {
        assert_eq!(refused, (429, "resource_unavailable".into()));
    }
}

#[tokio::test]
async fn it_wakes_a_service_and_leaves_a_pod_that_drains_for_another() {
    let (mut first, second) = (Pod::start("--step 1m", "--slots 1").await, Pod::start("", "--slots 1").await);
    let gateway = Gateway::of(service(1, [], json!({}))).await;
    let answer = tokio::spawn(text(gateway.chat(flex(stream(5)))));
    assert_eq!(gateway.until(|queue| queue.flex == 1).await.wakes, 1);
    gateway.set(&json!({"team/chat": service(1, [&first], json!({}))}));
    first.until(|report| report.flex == 1).await;
    gateway.set(&json!({"team/chat": service(1, [&second], json!({}))}));
    first.sidecar.terminate();
    assert_whole(&answer.await.unwrap());
    assert!(first.sidecar.exit().await.success());
}
