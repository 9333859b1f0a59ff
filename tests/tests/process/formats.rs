//! Each API format through a gateway and a sidecar, and the ways in which ordinary clients send it.

use std::io::Write;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::clients::run_client;
use crate::gateway::harness::Gateway;
use crate::harness::{PATIENCE, Pod, http, refusal, text};
use crate::replayer::{Capture, Cut, Replayer, captures};
use crate::server::real_pod;
use crate::support::{eventually, metric};

fn send(gateway: &Gateway, capture: &Capture) -> RequestBuilder {
    let request = gateway.process.post(&format!("/team/chat{}", capture.route));
    request.header("Content-Type", &capture.content_type).body(capture.request.clone())
}

#[tokio::test]
async fn each_answer_is_relayed_unchanged_and_metered_by_its_own_usage() {
    let pod = Replayer::start(Cut::Never, "").await;
    let gateway = Gateway::of(json!({"pods": [pod.address()]})).await;
    for capture in captures() {
        assert_eq!(text(send(&gateway, &capture)).await, capture.answer, "{}", capture.route);
    }
    let metrics = pod.admin("/metrics").await.text().await.unwrap();
    for (kind, outcome, expected) in [
        ("chat", "length", [1, 37, 7, 1]),
        ("response", "length", [1, 74, 15, 1]),
        ("message", "length", [2, 74, 14, 1]),
        ("rerank", "stop", [1, 31, 0, 0]),
        ("score", "stop", [1, 31, 0, 0]),
        ("transcription", "stop", [2, 223, 7, 1]),
    ] {
        let labels = format!(r#"request_type="{kind}""#);
        let [prompt, generated, streams] =
            ["prompt_tokens_total", "generated_tokens_total", "time_to_first_token_seconds_count"]
                .map(|name| metric(&metrics, &format!("weir_{name}"), &labels));
        let ended = metric(&metrics, "weir_requests_total", &format!(r#"outcome="{outcome}",{labels}"#));
        assert_eq!([ended, prompt, generated, streams], expected.map(|count| Some(count.into())), "{kind}");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_before_its_first_token_goes_to_another_pod() {
    let pods = [Replayer::start(Cut::BeforeFirstToken, "").await, Replayer::start(Cut::Never, "").await];
    let [broken, sound] = pods.each_ref().map(Replayer::address);
    for capture in captures().into_iter().filter(|capture| capture.is_stream) {
        let gateway = Gateway::of(json!({"pods": [broken]})).await;
        let answer = gateway.begin(send(&gateway, &capture)).await;
        let retries = async || metric(&text(gateway.admin("/metrics")).await, "weir_gateway_retries_total", "");
        eventually(PATIENCE, retries, |retries| *retries == Some(1.0)).await;
        gateway.set(&json!({"team/chat": {"pods": [sound]}}));
        assert_eq!(answer.await.unwrap(), capture.answer, "{}", capture.route);
    }
}

#[tokio::test]
async fn a_response_that_a_healthy_engine_drops_is_its_clients_mistake_and_is_not_retried() {
    let capture = captures().into_iter().find(|capture| capture.is_stream && capture.route == "/v1/responses").unwrap();
    let healthy = Replayer::start(Cut::Roughly { stays_healthy: true }, "").await;
    let gateway = Gateway::of(json!({"pods": [healthy.address()]})).await;
    let answer = text(send(&gateway, &capture)).await;
    assert!(answer.contains("invalid_request_error") && answer.contains("without `stream`"), "{answer}");
    assert_eq!(healthy.requests.lock().len(), 1);

    let dying = Replayer::start(Cut::Roughly { stays_healthy: false }, "").await;
    let answer = text(dying.sidecar.post(&capture.route).body(capture.request)).await;
    assert!(answer.contains("engine_failed"), "{answer}");
}

#[tokio::test]
async fn a_request_that_meets_a_server_whose_engine_has_died_waits_for_the_next_pod() {
    let [dying, sound] = [Replayer::start(Cut::Dies, "").await, Replayer::start(Cut::Never, "").await];
    let capture = captures().into_iter().find(|capture| capture.route == "/v1/rerank").unwrap();
    let gateway = Gateway::of(json!({"pods": [dying.address()]})).await;
    let answer = gateway.begin(send(&gateway, &capture)).await;
    let retries = async || metric(&text(gateway.admin("/metrics")).await, "weir_gateway_retries_total", "");
    eventually(PATIENCE, retries, |retries| *retries == Some(1.0)).await;
    assert_eq!(dying.admin("/readyz").await.status(), 503);
    gateway.set(&json!({"team/chat": {"pods": [sound.address()]}}));
    assert_eq!(answer.await.unwrap(), capture.answer);
}

#[tokio::test]
async fn a_stream_that_breaks_later_raises_in_its_official_client() {
    let pod = Replayer::start(Cut::AfterFirstToken, "").await;
    let gateway = Gateway::of(json!({"pods": [pod.address()]})).await;
    run_client("cut.py", &[&format!("{}/team/chat/v1", gateway.process.url("inference"))]).await;
}

#[tokio::test]
async fn the_official_clients_speak_responses_and_messages_and_their_key_stops_at_the_sidecar() {
    let keys = tempfile::tempdir().unwrap();
    std::fs::write(keys.path().join("key"), "hunter2").unwrap();
    let pod =
        Replayer::start(Cut::Never, &format!("--hide-model-colon --api-keys-dir {}", keys.path().display())).await;
    let gateway = Gateway::of(json!({"pods": [pod.address()], "needsKey": true})).await;
    for base in [format!("{}/team/chat", gateway.process.url("inference")), pod.sidecar.url("inference").into()] {
        run_client("agents.py", &[&format!("{base}/v1"), "hunter2"]).await;
    }
    let seen = pod.requests.lock().concat();
    assert!(
        seen.contains("count_tokens?beta=true") && seen.contains("chat-latest") && !seen.contains("hunter2"),
        "{seen}"
    );
}

#[tokio::test]
async fn a_compressed_body_with_a_byte_order_mark_no_type_and_a_loose_path_reaches_the_engine_in_its_plain_form() {
    let pod = Replayer::start(Cut::Never, "").await;
    let gateway = Gateway::of(json!({"pods": [pod.address()]})).await;
    let body = r#"{"model": "team/chat:latest"}"#;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(format!("\u{feff}{body}").as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    for (process, path) in
        [(&gateway.process, "//team/chat/v1//rerank/"), (&gateway.process, "/v1/rerank"), (&pod.sidecar, "/v1//rerank")]
    {
        text(process.post(path).header("Content-Encoding", "gzip").body(gzip.clone())).await;
        let seen = pod.requests.lock().pop().unwrap();
        assert!(seen.starts_with("POST /v1/rerank ") && seen.ends_with(&format!("\n{body}")), "{seen}");
        assert!(seen.contains("content-type: application/json") && !seen.contains("gzip"), "{seen}");
    }
}

#[tokio::test]
async fn one_model_can_be_asked_for_by_any_name_that_is_listed() {
    let pod = Replayer::start(Cut::Never, "").await;
    let services = json!({"team/chat": {"pods": [pod.address()]}, "team/cold": {"pods": []}, "team/locked": {"pods": [], "needsKey": true}});
    let gateway = Gateway::start(&services, "").await;
    for (request, id) in [
        (pod.sidecar.get("/v1/models/org%2Fmodel:8b"), "org/model:8b"),
        (gateway.process.get("/team/chat/v1/models/org/model:8b"), "org/model:8b"),
        (gateway.process.get("/team/cold/v1/models/cold"), "cold"),
        (gateway.process.get("/v1/models/team%2Fcold"), "team/cold"),
    ] {
        assert_eq!(request.send().await.unwrap().json::<Value>().await.unwrap()["id"], id);
    }
    for path in ["/team/chat/v1/models/other", "/v1/models/team/locked", "/v1/models/team/absent"] {
        assert_eq!(refusal(gateway.process.get(path)).await, (404, "model_not_found".into()));
    }
}

#[tokio::test]
async fn only_pages_of_an_allowed_origin_may_call_whatever_the_engine_says() {
    let pod = Replayer::start(Cut::Never, "").await;
    let gateway =
        Gateway::start(&json!({"team/chat": {"pods": [pod.address()]}}), "--allowed-origins https://Chat.test/").await;
    let url = format!("{}/team/chat/v1/rerank", gateway.process.url("inference"));
    for (origin, is_allowed) in [("https://chat.test", true), ("https://other.test", false)] {
        for method in [Method::OPTIONS, Method::POST] {
            let request =
                http().request(method.clone(), &url).header("Access-Control-Request-Headers", "authorization");
            let answer = request.header("Origin", origin).body("{}").send().await.unwrap();
            let header = |name: &str| answer.headers().get(name).map(|value| value.to_str().unwrap());
            assert_eq!(answer.status() == 403, !is_allowed);
            assert_eq!(header("access-control-allow-origin"), is_allowed.then_some(origin));
            assert_eq!(header("access-control-allow-headers").is_some(), is_allowed && method == Method::OPTIONS);
        }
    }
}

#[tokio::test]
async fn the_tokens_of_requests_that_were_left_are_counted_for_their_caller() {
    let pod: Pod = real_pod("").await;
    let generated = async || metric(&text(pod.engine.get("/metrics")).await, "weir_engine_generated_tokens_total", "");
    let endless = json!({"ai_service": "impatient", "max_tokens": 400, "ignore_eos": true});
    let held = pod.hold(pod.chat(endless)).await;
    eventually(PATIENCE, &generated, |tokens| *tokens > Some(2.0)).await;
    drop(held);
    let totals = async || {
        let metrics = pod.metrics().await;
        let [prompt, ours] =
            ["prompt", "generated"].map(|kind| metric(&metrics, &format!("weir_{kind}_tokens_total"), "impatient"));
        (prompt, metric(&metrics, "weir_engine_prompt_tokens_total", ""), ours, generated().await)
    };
    eventually(PATIENCE, totals, |(prompt, its_prompt, ours, its)| prompt == its_prompt && ours == its).await;
}
