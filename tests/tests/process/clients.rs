//! The official OpenAI client, through the sidecar, against real engines.

use serde_json::{Value, json};
use tokio::process::Command;

use crate::engine_metrics::assert_promtool_is_silent;
use crate::gateway::harness::{Gateway, service};
use crate::harness::{PATIENCE, Pod, text};
use crate::server::toy::{saying, template};
use crate::server::{llama_server_pod, real_pod};
use crate::support::{eventually, metric, repository, test_path};

/// What the script prints.
pub async fn run_client(script: &str, arguments: &[&str]) -> Vec<u8> {
    let mut client = Command::new(test_path("WEIR_TEST_PYTHON"));
    client.arg(repository().join("tests/tests/clients").join(script)).args(arguments);
    let output = client.env("NO_PROXY", "*").output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The client's own totals, the sidecar's and the engine's must agree.
async fn check(pod: &Pod, base: &str, engine: &str, engine_counter: &str) {
    let totals: Value =
        serde_json::from_slice(&run_client("openai_client.py", &[&format!("{base}/v1")]).await).unwrap();
    let generated = totals["generated"].as_f64();

    let read = |metrics: &String| metric(metrics, "weir_engine_generated_tokens_total", "") == generated;
    let metrics = eventually(PATIENCE, async || pod.metrics().await, read).await;
    assert_eq!(metric(&metrics, "weir_generated_tokens_total", ""), generated);
    assert_eq!(metric(&metrics, "weir_prompt_tokens_total", ""), totals["prompt"].as_f64());
    assert_eq!(metric(&text(pod.engine.get("/metrics")).await, engine_counter, ""), generated);
    assert_eq!(metric(&metrics, "weir_engine_info", engine), Some(1.0));
    assert_promtool_is_silent(&metrics).await;
}

#[tokio::test]
async fn with_weir_server() {
    let pod = real_pod("").await;
    check(&pod, pod.sidecar.url("inference"), "weir", "weir_engine_generated_tokens_total").await;
    assert_promtool_is_silent(&text(pod.engine.get("/metrics")).await).await;
}

#[tokio::test]
async fn through_the_gateway() {
    let pod = real_pod("").await;
    let gateway = Gateway::of(service(2, [&pod], json!({}))).await;
    check(
        &pod,
        &format!("{}/team/chat", gateway.process.url("inference")),
        "weir",
        "weir_engine_generated_tokens_total",
    )
    .await;
}

#[tokio::test]
async fn every_route_and_option_of_weir_server_through_the_gateway() {
    let pod = real_pod("").await;
    let gateway = Gateway::of(service(2, [&pod], json!({}))).await;
    run_client("openai_features.py", &[&format!("{}/team/chat/v1", gateway.process.url("inference"))]).await;
    let finished = metric(&text(pod.engine.get("/metrics")).await, "weir_engine_requests_finished_total", "tool_calls");
    assert_eq!(finished, Some(2.0));
}

#[tokio::test]
async fn a_loop_with_a_tool_in_each_api_with_the_real_model_and_with_one_that_thinks() {
    let script = "<think>·\nhmm\n·</think>·\n\n·<tool_call>·\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Rome\"}}\n·</tool_call>";
    let thinker = Pod::around(saying(&template("Qwen-Qwen3-0.6B"), script).await.0, "--slots 2").await.ready().await;
    for (pod, thoughts) in [(thinker, "hmm"), (real_pod("").await, "")] {
        let gateway = Gateway::of(service(2, [&pod], json!({}))).await;
        run_client("tool_loops.py", &[&format!("{}/team/chat/v1", gateway.process.url("inference")), thoughts]).await;
        let (ours, engine) = (pod.metrics().await, text(pod.engine.get("/metrics")).await);
        for tokens in ["prompt_tokens_total", "generated_tokens_total"] {
            assert_eq!(
                metric(&ours, &format!("weir_{tokens}"), ""),
                metric(&engine, &format!("weir_engine_{tokens}"), "")
            );
        }
        assert_eq!(metric(&engine, "weir_engine_requests_finished_total", "tool_calls"), Some(6.0));
    }
}

#[tokio::test]
async fn with_llama_server() {
    let pod = llama_server_pod("").await;
    check(&pod, pod.sidecar.url("inference"), "llamacpp", "llamacpp:tokens_predicted_total").await;

    // It closes each stream's connection without saying so, just as the next request in the queue would use it.
    let streams = (0..30).map(|_| text(pod.chat(json!({"stream": true, "max_tokens": 1}))));
    for stream in futures::future::join_all(streams).await {
        weir_testkit::client::events(&stream).unwrap();
    }
}
