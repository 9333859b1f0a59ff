//! An engine that is stuck, and engines that only look it.

use std::time::Duration;

use serde_json::json;
use weir_protocol::health::{Level, Reason};
use weir_testkit::client::events;
use weir_testkit::engine::Faults;

use crate::harness::{PATIENCE, Pod, refusal, text};
use crate::support::eventually;

const SIDECAR: &str = "--slots 1 --stall-timeout 2s";

fn steps(count: u32) -> Faults {
    Faults { metrics: Some(format!("llamacpp:n_decode_total {count}\n")), ..Faults::default() }
}

fn assert_never_stalled(pod: &Pod) {
    assert!(!pod.sidecar.log().contains("Stalled"), "{}", pod.sidecar.log());
}

#[tokio::test]
async fn a_frozen_stream_makes_the_pod_critical_unready_and_unalive_until_tokens_flow_again() {
    let pod = Pod::start("", SIDECAR).await;
    let frozen = tokio::spawn(text(pod.chat(json!({"stream": true, "fault": "freeze", "max_tokens": 3}))));
    pod.until(|report| report.totals.generated_tokens == 2).await;
    assert_eq!(refusal(pod.chat(json!({}))).await, (503, "engine_stalled".into()), "the one that was waiting");
    assert_eq!(refusal(pod.chat(json!({}))).await, (503, "engine_stalled".into()), "a new one");

    let report = pod.report().await;
    assert_eq!(
        (report.verdict.level, report.verdict.reason, report.totals.refused),
        (Level::Critical, Reason::EngineStalled, 0)
    );
    pod.set_faults(Faults { frozen: true, unhealthy: true, ..Faults::default() }).await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!([pod.admin("/readyz").await.status(), pod.admin("/livez").await.status()], [503, 503]);
    assert_eq!(pod.seen().await.started, 1);

    pod.set_faults(Faults::default()).await;
    assert!(events(&frozen.await.unwrap()).is_ok());
    pod.until(|report| report.verdict.reason != Reason::EngineStalled).await;
    assert_eq!([pod.admin("/readyz").await.status(), pod.admin("/livez").await.status()], [200, 200]);
    assert!(pod.report().await.totals.full_micros < 2_000_000, "the frozen time must not lower the measured capacity");
}

#[tokio::test]
async fn an_unstreamed_answer_is_judged_by_the_engine_counters() {
    let pod = Pod::start("", "--slots 1 --stall-timeout 3s").await;
    let _held = pod.hold(pod.chat(json!({"max_tokens": 1_000_000}))).await;
    for count in 0..20 {
        pod.set_faults(steps(count)).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    assert_never_stalled(&pod);
    pod.until(|report| report.verdict.reason == Reason::EngineStalled).await;
}

#[tokio::test]
async fn a_long_prefill_a_long_unstreamed_answer_and_a_long_rest_are_no_stall() {
    let long_prefill = async {
        let pod = Pod::start("--prefill-tokens-per-second 1.5", SIDECAR).await;
        assert!(events(&text(pod.chat(json!({"stream": true}))).await).is_ok());
        assert_never_stalled(&pod);
    };
    let long_prompt_with_still_counters = async {
        let pod = Pod::start("--prefill-tokens-per-second 500", SIDECAR).await;
        pod.set_faults(steps(1)).await;
        assert!(events(&text(pod.chat(json!({"stream": true, "padding": "word ".repeat(2000)}))).await).is_ok());
        assert_never_stalled(&pod);
    };
    let unstreamed = async {
        let pod = Pod::start("", SIDECAR).await;
        assert_eq!(pod.chat(json!({"max_tokens": 400})).send().await.unwrap().status(), 200);
        assert_never_stalled(&pod);
    };
    let rest = async {
        let pod = Pod::start("", SIDECAR).await;
        pod.set_faults(steps(1)).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(pod.chat(json!({"max_tokens": 60})).send().await.unwrap().status(), 200);
        assert_never_stalled(&pod);
    };
    tokio::join!(long_prefill, long_prompt_with_still_counters, unstreamed, rest);
}

#[tokio::test]
async fn a_client_that_stops_reading_is_not_the_engine_fault() {
    let pod = Pod::start("--tokens-per-second 1e9 --tokens-per-event 1000", SIDECAR).await;
    pod.set_faults(steps(1)).await;
    let _unread = pod.chat(json!({"stream": true, "max_tokens": 1_000_000_000})).send().await.unwrap();
    // The sockets fill in a few steps. From then on the stream is held back, for longer than the stall timeout.
    let tokens_in_three_seconds = async || {
        let before = pod.report().await.totals.generated_tokens;
        tokio::time::sleep(Duration::from_secs(3)).await;
        pod.report().await.totals.generated_tokens - before
    };
    pod.until(|report| report.totals.generated_tokens > 0).await;
    eventually(PATIENCE, tokens_in_three_seconds, |&tokens| tokens == 0).await;
    assert_eq!(pod.report().await.running, 1);
    assert_never_stalled(&pod);
}
