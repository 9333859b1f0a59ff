//! What the sidecar passes on, and what it counts.

use serde_json::{Value, json};
use weir_testkit::client::events;

use crate::harness::{Pod, assert_at_best_within, chat_body, refusal, text, time};
use crate::support::metric;

#[tokio::test]
async fn the_client_gets_the_bytes_that_the_engine_would_have_sent_it() {
    let pod = Pod::start("", "--slots 1").await;
    for fields in
        [json!({}), json!({"stream": true}), json!({"stream": true, "stream_options": {"include_usage": true}})]
    {
        let direct = text(pod.engine.post("/v1/chat/completions").json(&chat_body(fields.clone()))).await;
        assert_eq!(text(pod.chat(fields)).await, direct);
    }
    assert_eq!(text(pod.sidecar.get("/v1/models")).await, text(pod.engine.get("/v1/models")).await);
}

#[tokio::test]
async fn counts_end_equal_to_the_usage_whatever_the_route_and_however_many_tokens_an_event_holds() {
    let pod = Pod::start("--tokens-per-event 3", "--slots 1").await;
    text(pod.chat(json!({"stream": true, "max_tokens": 10, "ai_service": "search \"β\"\n"}))).await;
    text(
        pod.sidecar
            .post("/v1/completions")
            .header("Weir-Caller", "batch")
            .json(&json!({"prompt": "a b", "max_tokens": 7})),
    )
    .await;
    text(pod.sidecar.post("/v1/embeddings").json(&json!({"input": "a b c"}))).await;

    let metrics = pod.metrics().await;
    let search = r#"ai_service="search \"β\"",request_type="chat""#;
    for (name, labels, expected) in [
        ("weir_generated_tokens_total", search, 10.0),
        ("weir_prompt_tokens_total", search, 7.0),
        ("weir_request_generated_tokens_sum", search, 10.0),
        ("weir_time_to_first_token_seconds_count", "", 1.0),
        ("weir_inter_token_seconds_count", "", 3.0),
        ("weir_generated_tokens_total", r#"ai_service="batch",request_type="completion""#, 7.0),
        ("weir_prompt_tokens_total", r#"ai_service="not-specified",request_type="embedding""#, 3.0),
        ("weir_requests_total", "length", 2.0),
        ("weir_queue_wait_seconds_count", "", 3.0),
        ("weir_tokens_per_second", "", 1.7),
        ("weir_in_flight", "", 0.0),
    ] {
        assert_eq!(metric(&metrics, name, labels), Some(expected), "{name} {labels}");
    }
}

#[tokio::test]
async fn tokens_reach_the_client_and_the_meters_while_the_answer_is_unfinished() {
    let pod = Pod::start("", "--slots 1").await;
    let mut response = pod.chat(json!({"stream": true, "fault": "freeze"})).send().await.unwrap();
    assert_eq!(response.headers()["x-accel-buffering"], "no");
    let mut received = Vec::new();
    while String::from_utf8_lossy(&received).matches("wé").count() < 2 {
        received.extend(response.chunk().await.unwrap().unwrap());
    }
    assert_eq!(metric(&pod.metrics().await, "weir_generated_tokens_total", ""), Some(2.0));
    assert_eq!(pod.health().await["task_queue_status"]["running_tasks"]["1"]["tokens"], 2);
}

#[tokio::test]
async fn the_first_token_is_timed_from_arrival_and_the_role_chunk_is_none() {
    let pod = Pod::start("--prefill-tokens-per-second 12 --tokens-per-second 20", "--slots 1").await;
    text(pod.chat(json!({"stream": true, "max_tokens": 11}))).await;
    let metrics = pod.metrics().await;
    let [first, between, whole] = ["time_to_first_token", "inter_token", "request_duration"]
        .map(|name| metric(&metrics, &format!("weir_{name}_seconds_sum"), "").unwrap());
    assert!(first >= 0.55 && first + between >= 1.05 && first + between <= whole, "{first} {between} {whole}");
}

#[tokio::test]
async fn a_failing_engine_is_an_error_to_the_client_and_in_the_metrics() {
    let pod = Pod::start("", "--slots 1").await;
    assert_eq!(pod.chat(json!({"fault": "fail"})).send().await.unwrap().status(), 500);
    let cut = text(pod.chat(json!({"stream": true, "fault": "cut"}))).await;
    let last: Value = events(&(cut + "data: [DONE]\n\n")).unwrap().pop().unwrap();
    assert_eq!(last["error"]["code"], "engine_failed");
    assert_eq!(metric(&pod.metrics().await, "weir_requests_total", "error"), Some(2.0));
    assert_eq!(pod.report().await.in_flight(), 0);
}

#[tokio::test]
async fn malformed_requests_and_other_routes_never_reach_the_engine() {
    let pod = Pod::start("", "--slots 1").await;
    for body in ["", "{\"messages\": ", "[]", "{\"stream\": 1}"] {
        assert_eq!(refusal(pod.sidecar.post("/v1/chat/completions").body(body)).await, (400, "invalid_request".into()));
    }
    assert_eq!(refusal(pod.sidecar.get("/seen")).await, (404, "unknown_route".into()));
    assert_eq!(refusal(pod.sidecar.get("/v1/completions")).await, (405, "method_not_allowed".into()));
    assert_eq!(pod.seen().await.started, 0);
}

#[tokio::test]
async fn prompts_and_answers_are_kept_nowhere() {
    let pod = Pod::start("", "--slots 1 --log-level trace").await;
    text(pod.chat(json!({}))).await;
    let _held = pod.hold_endless().await;
    let report = pod.admin("/report").await.text().await.unwrap();
    let kept = [pod.metrics().await, pod.health().await.to_string(), report, pod.sidecar.log()].concat();
    assert!(!kept.contains("France") && !kept.contains("wé"));
}

#[tokio::test]
async fn callers_models_and_paths_cannot_add_series_without_end() {
    let pod = Pod::start("--tokens-per-second 1e9", "--slots 8").await;
    let http = weir_testkit::client::http(true).unwrap();
    let flood = async |numbers: std::ops::Range<u32>| {
        let send = async |number: u32| {
            let path = if number % 4 == 3 { format!("path-{number}") } else { "completions".into() };
            let body =
                json!({"model": format!("model-{number}"), "ai_service": format!("team-{number}"), "max_tokens": 1});
            text(http.post(format!("{}/v1/{path}", pod.sidecar.url("inference"))).json(&body)).await;
        };
        futures::StreamExt::for_each_concurrent(futures::stream::iter(numbers), 8, send).await;
        (pod.metrics().await, pod.sidecar.resident_bytes())
    };
    let (early, early_bytes) = flood(0..5_000).await;
    let (late, late_bytes) = flood(5_000..100_000).await;
    assert_eq!(late.lines().count(), early.lines().count());
    assert_eq!(metric(&late, "weir_requests_total", "\"other\""), Some(75_000.0 - 64.0));
    assert!(late_bytes < early_bytes + (2 << 20), "{early_bytes} grew to {late_bytes}");
}

/// An engine that sends each piece only when the test has had everything that the last one completed.
#[tokio::test]
async fn each_event_is_passed_on_before_the_next_is_written_even_when_cut_inside_a_character() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sidecar =
        Pod::sidecar(&format!("http://{}", listener.local_addr().unwrap()), "--slots 1 --log-level trace").await;
    let request = sidecar.post("/v1/chat/completions").header("Extra-Usage", "true").json(&json!({"stream": true}));
    let response = tokio::spawn(request.send());
    let mut engine = loop {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut start = [0; 4096];
        if socket.read(&mut start).await.is_ok() && start.starts_with(b"POST") {
            break socket;
        }
    };
    engine.set_nodelay(true).unwrap();
    engine.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n").await.unwrap();
    let mut response = response.await.unwrap().unwrap();

    let event = "data: {\"choices\":[{\"delta\":{\"content\":\"🌊é\"}}]}\n\n".as_bytes();
    for cut in 1..event.len() {
        engine.write_all(&event[..cut]).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        engine.write_all(&event[cut..]).await.unwrap();
        let mut received = Vec::new();
        while received.len() < event.len() {
            received.extend(response.chunk().await.unwrap().unwrap());
        }
        assert_eq!(received, event);
    }

    let relay = async || {
        engine.write_all(event).await.unwrap();
        time(async { assert_eq!(response.chunk().await.unwrap().unwrap(), event) }).await
    };
    assert_at_best_within(std::time::Duration::from_millis(20), relay).await;

    // One choice has finished, and the engine goes before the others have.
    engine.write_all(b"data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n").await.unwrap();
    response.chunk().await.unwrap();
    engine.set_zero_linger().unwrap();
    drop(engine);
    assert!(response.text().await.unwrap().contains("engine_failed"));
}

#[tokio::test]
async fn output_that_was_held_back_is_timed_as_a_whole_and_embeddings_have_means() {
    let pod = Pod::start("--tokens-per-event 50", "--slots 1").await;
    text(pod.sidecar.post("/v1/embeddings").json(&json!({"input": "a b c"}))).await;
    let embedded = pod.report().await.statistics;
    assert!(embedded.mean_generation_seconds.is_some() && embedded.prefill_tokens_per_second.is_some(), "{embedded:?}");
    assert_eq!(embedded.mean_output_tokens, None);

    text(pod.chat(json!({"stream": true, "max_tokens": 50}))).await;
    let after = pod.report().await.statistics;
    assert!(after.request_tokens_per_second.is_some_and(|rate| rate <= 100.0), "{after:?}");
    assert_eq!(after.prefill_tokens_per_second, embedded.prefill_tokens_per_second);
}

#[tokio::test]
async fn large_bodies_leave_no_memory_behind_in_open_connections() {
    let pod = Pod::start("--tokens-per-second 1e12 --tokens-per-event 1000000", "--slots 8").await;
    let (before, mut clients) = (pod.sidecar.resident_bytes(), Vec::new());
    for _ in 0..12 {
        let client = weir_testkit::client::http(true).unwrap();
        let body = json!({"max_tokens": 1_000_000, "padding": "x".repeat(4 << 20)});
        let answer = text(client.post(format!("{}/v1/completions", pod.sidecar.url("inference"))).json(&body)).await;
        assert!(answer.len() > 4_000_000);
        clients.push(client);
    }
    let grown = pod.sidecar.resident_bytes() - before;
    assert!(grown < 32 << 20, "{grown} bytes stay for 48 MB each way");
}
