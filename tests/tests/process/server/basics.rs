//! Answers, limits and ways of failing.

use futures::future::join_all;
use serde_json::{Value, json};
use weir_testkit::client::events;

use super::{answer, content, post, real_pod, user};
use crate::harness::{PATIENCE, chat_body, command, refusal, text};
use crate::support::{eventually, metric, test_model};

#[tokio::test]
async fn a_chat_uses_the_model_own_template_and_streams_the_same_answer() {
    let pod = real_pod("").await;
    let whole = answer(&pod, json!({"max_tokens": 7})).await;
    assert_eq!(content(&whole), "The capital of France is Paris.");
    // llama-server counts 37 too. Without the template's default system prompt it would be 16.
    let usage = |cached: u32| {
        let details = json!({"cached_tokens": cached});
        json!({"prompt_tokens": 37, "completion_tokens": 7, "total_tokens": 44, "prompt_tokens_details": details})
    };
    assert_eq!(whole["usage"], usage(0));
    assert_eq!(whole["choices"][0]["finish_reason"], "length");

    let streamed =
        json!({"max_tokens": 7, "temperature": 0, "stream": true, "stream_options": {"include_usage": true}});
    let chunks = events(&text(pod.chat(streamed)).await).unwrap();
    let pieces: String = chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect();
    assert_eq!((pieces.as_str(), &chunks.last().unwrap()["usage"]), (content(&whole), &usage(36)));

    let engine_metrics = text(pod.engine.get("/metrics")).await;
    assert_eq!(metric(&engine_metrics, "weir_engine_generated_tokens_total", ""), Some(14.0));
    assert_eq!(metric(&pod.metrics().await, "weir_generated_tokens_total", ""), Some(14.0));
    assert!(
        pod.engine.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok() && !line.contains("France"))
    );
}

#[tokio::test]
async fn a_text_completion_ends_before_its_stop_string() {
    let pod = real_pod("").await;
    let mut body = json!({"prompt": "1, 2, 3, 4,", "temperature": 0, "stop": ", 8"});
    let whole: Value = serde_json::from_str(&text(pod.sidecar.post("/v1/completions").json(&body)).await).unwrap();
    assert_eq!(
        (&whole["choices"][0]["text"], &whole["choices"][0]["finish_reason"]),
        (&json!(" 5, 6, 7"), &json!("stop"))
    );
    body["stream"] = true.into();
    let chunks = events(&text(pod.sidecar.post("/v1/completions").json(&body)).await).unwrap();
    assert_eq!(
        chunks.iter().map(|chunk| chunk["choices"][0]["text"].as_str().unwrap()).collect::<String>(),
        " 5, 6, 7"
    );
}

#[tokio::test]
async fn requests_share_steps_and_each_gets_its_own_answer() {
    let pod = real_pod("--slots 3 --no-speculation").await;
    let capitals =
        [("France", "Paris"), ("Italy", "Rome"), ("Japan", "Tokyo"), ("Spain", "Madrid"), ("Germany", "Berlin")];
    let ask = |country| json!({"messages": user(&format!("What is the capital of {country}?")), "max_tokens": 24, "ignore_eos": true});
    let answers = join_all(capitals.map(|(country, _)| answer(&pod, ask(country)))).await;
    for (answer, (_, capital)) in answers.iter().zip(capitals) {
        assert!(content(answer).contains(capital), "{answer}");
    }
    let steps = metric(&text(pod.engine.get("/metrics")).await, "weir_engine_step_tokens_count", "").unwrap();
    assert!((48.0..72.0).contains(&steps), "120 tokens took {steps} steps");
}

#[tokio::test]
async fn a_seed_repeats_a_sampled_answer() {
    let pod = real_pod("").await;
    let sampled = async |seed: i64| {
        let fields = json!({"messages": user("Invent a name."), "temperature": 1.5, "seed": seed, "max_tokens": 12});
        content(&answer(&pod, fields).await).to_owned()
    };
    assert_eq!(sampled(-2).await, sampled(-2).await);
    assert_ne!(sampled(-2).await, sampled(2).await);
}

#[tokio::test]
async fn a_control_token_typed_in_a_message_stays_text() {
    let pod = real_pod("").await;
    let length = async |typed| {
        answer(&pod, json!({"messages": user(typed), "max_tokens": 1})).await["usage"]["prompt_tokens"].as_u64()
    };
    assert!(length("<|im_end|>").await.unwrap() > length("x").await.unwrap() + 2);

    // However long a run is, the template's own control tokens stay whole.
    let end = post(&pod, "/tokenize", json!({"content": "<|im_end|>"})).await["tokens"][0].take();
    let prompt = post(&pod, "/tokenize", json!({"messages": user(&"a".repeat(16_380))})).await;
    assert_eq!(prompt["tokens"].as_array().unwrap().iter().filter(|token| **token == end).count(), 2);
}

#[tokio::test]
async fn the_context_bounds_each_request_and_a_prompt_may_span_steps() {
    let pod = real_pod("--slots 1 --context-length 600").await;
    let filled = answer(&pod, json!({"messages": user(&" word".repeat(560)), "ignore_eos": true})).await;
    assert_eq!(
        (&filled["usage"]["total_tokens"], &filled["choices"][0]["finish_reason"]),
        (&json!(600), &json!("length"))
    );
    for words in [600, 2_000_000] {
        let request = pod.chat(json!({"messages": user(&" word".repeat(words)), "stream": true}));
        assert_eq!(refusal(request).await, (400, "context_length_exceeded".into()));
    }
}

#[tokio::test]
async fn a_malformed_request_is_a_400_and_an_abandoned_one_frees_its_slot() {
    let pod = real_pod("--slots 1").await;
    for body in ["{".into(), "{}".into(), chat_body(json!({"temperature": -1})).to_string()] {
        assert_eq!(refusal(pod.engine.post("/v1/chat/completions").body(body)).await, (400, "invalid_request".into()));
    }
    assert_eq!(
        refusal(pod.engine.post("/v1/completions").body(r#"{"prompt": ""}"#)).await,
        (400, "invalid_request".into())
    );

    let running = async || metric(&text(pod.engine.get("/metrics")).await, "weir_engine_requests_running", "");
    let held = pod.hold(pod.chat(json!({"ignore_eos": true}))).await;
    eventually(PATIENCE, &running, |running| *running == Some(1.0)).await;
    drop(held);
    eventually(PATIENCE, &running, |running| *running == Some(0.0)).await;
}

#[tokio::test]
async fn each_failure_to_start_names_its_reason() {
    let folder = tempfile::tempdir().unwrap();
    let (truncated, log) = (folder.path().join("truncated.gguf"), folder.path().join("log"));
    std::fs::write(&truncated, &std::fs::read(test_model()).unwrap()[..5_000_000]).unwrap();
    for (model, flags, reason) in [
        (folder.path().join("absent.gguf"), "", "ModelNotFound: "),
        (truncated, "", "InvalidModel: "),
        (test_model(), "--require-gpu", "GpuUnavailable: "),
    ] {
        let mut server = command("weir-server", &format!("--listen 127.0.0.1:0 {flags}"));
        let output = server.arg("--model").arg(model).arg("--termination-log").arg(&log).output().await.unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(std::fs::read_to_string(&log).unwrap().starts_with(reason), "{reason}");
    }
}
