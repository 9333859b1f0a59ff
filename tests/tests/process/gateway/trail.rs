//! Request ids, the access log and spans.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::harness::{Gateway, caller, closed, closed_pod, stream};
use crate::harness::{PATIENCE, Pod, text};
use crate::support::eventually;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn file(pod: &Pod) -> Value {
    json!({"team/chat": closed(1, [pod]), "callers": {"team-a": caller("sk-private", json!({}))}})
}

#[tokio::test]
async fn every_answer_has_an_id_and_a_line_in_the_access_log_with_no_text_of_the_clients() {
    let pod = closed_pod("", "--slots 1").await;
    let gateway = Gateway::start(&file(&pod), "--access-log").await;
    let chat = |fields| gateway.chat(fields).bearer_auth("sk-private");
    let unknown = gateway.process.post("/v1/completions").json(&json!({"model": "France"})).bearer_auth("sk-private");
    for (request, expected) in [
        (
            chat(stream(5)),
            json!({"status": 200, "error": null, "caller": "team-a", "service": "team/chat", "generated_tokens": 5}),
        ),
        (
            chat(json!({})).header("x-request-id", "mine-1"),
            json!({"request_id": "mine-1", "prompt_tokens": 6, "error": null}),
        ),
        (chat(json!({"stream": true, "fault": "cut"})), json!({"status": 200, "error": "engine_failed"})),
        (chat(json!({"fault": "fail"})), json!({"status": 500, "error": "engine_failed"})),
        (chat(json!({"max_tokens": "x"})), json!({"status": 400, "error": "invalid_request"})),
        (chat(stream(1_000_000)), json!({"status": 200, "error": "cancelled"})),
        (
            gateway.chat(json!({})).header("x-request-id", "France \"x"),
            json!({"status": 401, "error": "invalid_api_key"}),
        ),
        (unknown, json!({"status": 404, "caller": "team-a", "model": null})),
        (gateway.process.get("/France"), json!({"status": 404, "route": null})),
        (gateway.process.get("/v1/models"), json!({"status": 200, "error": null})),
    ] {
        let response = request.send().await.unwrap();
        let id = response.headers()["x-request-id"].to_str().unwrap().to_owned();
        if expected["error"] == "cancelled" {
            drop(response)
        } else {
            drop(response.bytes().await.unwrap())
        }
        let lines = async || {
            gateway.process.log().lines().filter(|line| line.contains(&id)).map(String::from).collect::<Vec<_>>()
        };
        let lines = eventually(PATIENCE, lines, |lines| lines.len() == 1).await;
        let line: Value = serde_json::from_str(&lines[0]).unwrap();
        assert!(
            expected.as_object().unwrap().iter().all(|(name, value)| line[name] == *value),
            "{line} for {expected}"
        );
    }
    let log = gateway.process.log();
    assert!(!log.contains("France") && !log.contains("sk-private"), "{log}");
}

/// Keeps the bytes that it is sent. The cluster tests have a real receiver.
async fn start_receiver() -> (String, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, received) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let kept = received.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut bytes = vec![0; 1];
            socket.read_exact(&mut bytes).await.unwrap();
            socket.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await.unwrap();
            drop(socket.read_to_end(&mut bytes).await);
            kept.lock().extend(bytes);
        }
    });
    (url, received)
}

#[tokio::test]
async fn spans_continue_the_callers_trace_hold_no_prompt_and_are_sent_before_the_gateway_stops() {
    let (url, received) = start_receiver().await;
    let pod = closed_pod("", "--slots 1").await;
    let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*url), ("OTEL_BSP_SCHEDULE_DELAY", "600000"), ("NO_PROXY", "*")];
    let mut gateway = Gateway::with_environment(&file(&pod), "", &variables).await;
    let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    text(gateway.chat(stream(3)).bearer_auth("sk-private").header("traceparent", &parent)).await;
    let passed_on = pod.seen().await.traceparent.unwrap();
    assert!(passed_on.contains(TRACE) && passed_on != parent, "{passed_on}");

    gateway.process.terminate();
    assert!(gateway.process.exit().await.success());
    let sent = eventually(PATIENCE, async || received.lock().clone(), |sent| !sent.is_empty()).await;
    let count = |part: &[u8]| sent.windows(part.len()).filter(|window| *window == part).count();
    let own_span = hex::decode(passed_on.split('-').nth(2).unwrap()).unwrap();
    assert_eq!([count(&hex::decode(TRACE).unwrap()), count(&own_span)], [4, 4]);
    for words in
        ["chat team/chat", "wait", "first token", "answer", "gen_ai.usage.output_tokens", "team-a", "weir-gateway"]
    {
        assert!(count(words.as_bytes()) > 0, "{words}");
    }
    assert_eq!([count(b"France"), count(b"sk-private")], [0, 0]);
}
