//! `/v1/tokenMetrics`, gRPC and `Extra-Usage`.

use serde_json::{Value, json};
use tokio::process::Command;
use weir_testkit::client::events;

use crate::harness::{Pod, refusal, text};

async fn token_metrics(pod: &Pod, query: &str) -> Value {
    serde_json::from_str(&text(pod.sidecar.get(&format!("/v1/tokenMetrics{query}"))).await).unwrap()
}

async fn grpcurl(pod: &Pod) -> Value {
    let address = pod.sidecar.url("admin").trim_start_matches("http://");
    let mut grpcurl = Command::new("grpcurl");
    let output =
        grpcurl.args(["-plaintext", "-emit-defaults", address, "backend.Backend/GetMetrics"]).output().await.unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test]
async fn everything_answers_with_zeros_at_first_and_while_every_slot_is_busy() {
    let pod = Pod::start("", "--slots 1").await;
    let first = token_metrics(&pod, "").await;
    let not_zero: Vec<_> = first.as_object().unwrap().iter().filter(|(_, value)| value.as_f64() != Some(0.0)).collect();
    assert_eq!(
        json!(not_zero),
        json!([
            ["slots_total", 1],
            ["revision", null],
            ["takes_adapters", false],
            ["slots_free", 1],
            ["active_slots", []]
        ])
    );
    assert_eq!(text(pod.sidecar.get("/tokenMetrics")).await, first.to_string());
    let zeros = json!({"slot_id": 0, "prompt_json_for_slot": "", "tokens_per_second": 0, "tokens_generated": 0, "prompt_tokens_processed": 0});
    assert_eq!(grpcurl(&pod).await, zeros);

    text(pod.chat(json!({"max_tokens": 18}))).await;
    let _held = [
        pod.hold(pod.chat(json!({"stream": true, "fault": "freeze", "ai_service": "search"}))).await,
        pod.hold_endless().await,
    ];
    pod.until(|report| report.totals.generated_tokens == 20).await;
    let busy = token_metrics(&pod, "").await;
    let figures = ["slots_free", "queue_depth", "tokens_per_second", "prompt_tokens_per_second", "mean_output_tokens"];
    assert_eq!(figures.map(|name| busy[name].as_f64().unwrap()), [0.0, 1.0, 2.0, 0.6, 18.0]);
    assert_eq!(busy["expected_wait_seconds"], busy["mean_generation_seconds"].as_f64().unwrap() * 2.0);
    assert_eq!(
        (&busy["active_slots"][0]["caller"], &busy["active_slots"][0]["tokens_generated"]),
        (&json!("search"), &json!(2))
    );
    let counted = json!({"slot_id": 0, "prompt_json_for_slot": "", "tokens_per_second": 2, "tokens_generated": 20, "prompt_tokens_processed": 6});
    assert_eq!(grpcurl(&pod).await, counted);
}

#[tokio::test]
async fn extra_usage_adds_timings_to_that_answer_alone() {
    let pod = Pod::start("--prefill-tokens-per-second 20", "--slots 1 --pod-name chat-0").await;
    let response =
        pod.chat(json!({"stream": true, "max_tokens": 21})).header("Extra-Usage", "true").send().await.unwrap();
    let id = response.headers()["weir-request-id"].to_str().unwrap().to_owned();
    let usage = events(&response.text().await.unwrap()).unwrap().pop().unwrap()["usage"].take();
    let [prefill, generation, rate] = ["timing_prompt_processing", "timing_token_generation", "tokens_per_second"]
        .map(|name| usage[name].as_f64().unwrap());
    assert!(
        prefill >= 310.0 && prefill + generation >= 510.0 && (rate * generation / 1000.0 - 20.0).abs() < 0.1,
        "{usage}"
    );
    let rest = ["completion_tokens", "pod", "timing_queue_wait", "timing_estimated"].map(|name| &usage[name]);
    assert_eq!(json!(rest), json!([21, "chat-0", 0.0, false]));

    for id in [id.as_str(), "chatcmpl-0123456789abcdef"] {
        let recent = token_metrics(&pod, &format!("?id={id}")).await;
        assert_eq!((&recent["timing_prompt_processing"], &recent["outcome"]), (&json!(prefill), &json!("length")));
    }
    assert_eq!(refusal(pod.sidecar.get("/v1/tokenMetrics?id=99")).await, (404, "unknown_request".into()));

    // The same prompt, on an engine that gives no timings: its prefill is estimated from the stream's.
    let whole: Value =
        serde_json::from_str(&text(pod.chat(json!({"max_tokens": 300})).header("Extra-Usage", "1")).await).unwrap();
    assert!(
        whole["usage"]["timing_estimated"] == true
            && (whole["usage"]["timing_prompt_processing"].as_f64().unwrap() - prefill).abs() < 1.0
    );
    assert!(!text(pod.chat(json!({})).header("Extra-Usage", "false")).await.contains("timing"));
}

#[tokio::test]
async fn probes_and_failures_are_counted_but_move_no_mean() {
    let pod = Pod::start("", "--slots 1 --probe-callers uptime,canary").await;
    text(pod.chat(json!({"stream": true, "max_tokens": 30}))).await;
    let before = pod.report().await;
    for fields in [json!({"ai_service": "canary", "stream": true}), json!({"max_tokens": 0}), json!({"fault": "fail"})]
    {
        text(pod.chat(fields)).await;
    }
    let after = pod.report().await;
    assert_eq!(
        (after.statistics, after.totals.first_tokens, after.totals.generated_tokens),
        (before.statistics, 1, 46)
    );
    assert_eq!(after.statistics.mean_output_tokens, Some(30.0));
}
