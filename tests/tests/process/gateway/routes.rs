//! Routes, and the choice of a pod.

use std::time::Duration;

use serde_json::{Value, json};

use super::harness::{Gateway, assert_whole, service, stream};
use crate::engine_metrics::assert_promtool_is_silent;
use crate::harness::{Pod, Process, command, refusal, text};
use crate::support::read;

#[tokio::test]
async fn a_service_is_named_by_the_path_or_the_model_and_a_bad_request_wakes_nothing() {
    let pod = Pod::start("", "--slots 2").await;
    let locked = service(1, [], json!({"needsKey": true}));
    let services = json!({"team/chat": service(2, [&pod], json!({})), "team/cold": service(1, [], json!({})), "team/locked": locked});
    let gateway = Gateway::start(&services, "").await;
    let (get, post) =
        (|path| gateway.process.get(path), |path, body: &str| gateway.process.post(path).body(body.to_owned()));

    for fields in [json!({"model": "any"}), stream(5)] {
        assert_eq!(text(gateway.chat(fields.clone())).await, text(pod.chat(fields)).await);
    }
    assert!(text(post("/v1/embeddings", r#"{"model": "team/chat", "input": "a"}"#)).await.contains("embedding"));
    let models = async |path| {
        Value::from_iter(
            get(path).send().await.unwrap().json::<Value>().await.unwrap()["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|model| model["id"].clone()),
        )
    };
    assert_eq!(models("/v1/models").await, json!(["team/chat", "team/cold"]));
    assert_eq!(
        (models("/team/chat/v1/models").await, models("/team/cold/v1/models").await),
        (json!(["fake"]), json!(["team/cold"]))
    );

    for (request, status, code) in [
        (post("/team/absent/v1/completions", "{}"), 404, "model_not_found"),
        (post("/v1/completions", r#"{"model": "chat"}"#), 404, "model_not_found"),
        (post("/v1/completions", "{}"), 400, "invalid_request"),
        (post("/team/cold/v1/completions", "{"), 400, "invalid_request"),
        (post("/team/cold/v1/completions", "{}").header("Weir-Priority", "top"), 400, "invalid_request"),
        (post("/team/cold/v1/completions", &" ".repeat(17 << 20)), 413, "body_too_large"),
        (post("/team/locked/v1/completions", "{}"), 401, "invalid_api_key"),
        (get("/team/locked/v1/models"), 401, "invalid_api_key"),
        (get("/team/chat/v1/completions"), 405, "method_not_allowed"),
        (get("/team/chat/seen"), 404, "unknown_route"),
    ] {
        assert_eq!(refusal(request).await, (status, code.into()));
    }
    assert_eq!(gateway.report().await.wakes, 0);

    let metrics = text(gateway.admin("/metrics")).await;
    assert_promtool_is_silent(&metrics).await;
    let manual = read("docs/metrics.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
}

#[tokio::test]
async fn a_request_avoids_a_long_prompt_that_others_sent_and_a_conversation_keeps_its_pod() {
    let start =
        || Pod::start("--slots 8 --step 5ms --prefill-tokens-per-second 10000 --cache-tokens 99999", "--slots 8");
    let pods = [start().await, start().await];
    let says = |word: &str, words: usize| {
        let messages = json!([{"content": format!("{word} ").repeat(words)}]);
        json!({"messages": messages, "stream": true, "max_tokens": 3, "stream_options": {"include_usage": true}})
    };
    for pod in &pods {
        text(pod.chat(says("one", 3000))).await;
    }
    // Each in turn, since with nothing to choose by a gateway always takes the same one.
    for (pod, word) in pods.iter().zip(["aaa", "bbb"]) {
        let gateway = Gateway::of(service(8, &pods, json!({}))).await;
        text(gateway.chat(stream(1))).await;
        let busy = pod.hold(pod.chat(says("big", 200_000))).await;
        assert_whole(&text(gateway.chat(says(word, 2000))).await);
        assert_eq!(pod.report().await.in_flight(), 1);
        assert!(pod.health().await["task_queue_status"]["running_tasks"].to_string().contains(r#""tokens":0"#));
        drop(busy);
        pod.until(|report| report.in_flight() == 0).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(text(gateway.chat(says(word, 2100))).await.contains(r#""cached_tokens":1536"#));
    }
}

#[tokio::test]
async fn a_wrong_services_file_is_named_with_its_place() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{\"team/chat\":\n {\"slot\": 1}}").unwrap();
    let flags = format!("--admin-listen 127.0.0.1:0 --services-file {}", file.path().display());
    let output = command("weir-gateway", &flags).output().await.unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("unknown field `slot`") && said.contains("line 2"), "{said}");
}

#[tokio::test]
async fn a_key_reaches_an_open_services_engine_only_by_that_services_own_path() {
    let pod = Pod::start("", "--slots 1").await;
    let gateway = Gateway::of(service(1, [&pod], json!({}))).await;
    for (path, expected) in [("/v1/completions", None), ("/team/chat/v1/completions", Some("Bearer key"))] {
        text(gateway.process.post(path).bearer_auth("key").json(&json!({"model": "team/chat"}))).await;
        assert_eq!(pod.seen().await.authorization.as_deref(), expected);
    }
}

#[tokio::test]
async fn a_pod_that_listens_everywhere_is_reached_by_its_address_in_either_family() {
    let engine = Process::start(&mut command("weir-testkit", "engine --listen 127.0.0.1:0"), 1).await;
    let upstream = engine.url("inference");
    let flags = format!("proxy --listen [::]:0 --admin-listen 127.0.0.1:0 --slots 1 --upstream {upstream}");
    let sidecar = Process::start(&mut command("weir-sidecar", &flags), 2).await;
    let pod = Pod { sidecar, engine }.ready().await;
    let port = pod.sidecar.url("inference").strip_prefix("http://[::]:").unwrap();
    for host in ["[::1]", "127.0.0.1"] {
        let gateway = Gateway::of(json!({"slots": 1, "pods": [format!("{host}:{port}")]})).await;
        assert_eq!(gateway.chat(json!({})).send().await.unwrap().status(), 200, "{host}");
    }
}
