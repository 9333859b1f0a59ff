//! Clients that are greedy or have stopped, beside one that behaves.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weir_testkit::engine::Faults;

use crate::gateway::harness::{Gateway, assert_whole, service, stream};
use crate::harness::{PATIENCE, Pod, Process, chat_body, text};
use crate::support::{eventually, metric};

const MIB: usize = 1 << 20;
/// An eighth of the chart's limit for a sidecar, so that a small flood would pass it.
const LIMIT: usize = 64 * MIB;

async fn limited_pod(slots: u32) -> Pod {
    Pod::start("--slots 99", &format!("--slots {slots} --memory-limit {LIMIT}")).await
}

fn assert_never_above(limit: usize, proxy: &Process) {
    let peak = proxy.peak_resident_bytes() as usize;
    assert!(peak < limit, "it took {} MiB", peak / MIB);
}

/// Sends these bytes and no more, unless the proxy closes the connection first.
async fn send_raw(proxy: &Process, purpose: &str, bytes: &[u8]) -> TcpStream {
    let mut socket = TcpStream::connect(proxy.url(purpose).trim_start_matches("http://")).await.unwrap();
    let _ = socket.write_all(bytes).await;
    socket
}

fn post(path: &str, length: usize, body: &str) -> Vec<u8> {
    format!("POST {path} HTTP/1.1\r\nhost: weir\r\ncontent-length: {length}\r\n\r\n{body}").into()
}

#[tokio::test]
async fn what_a_flood_of_connections_took_is_given_back_when_it_ends() {
    let pod = Pod::start("", "--slots 1").await;
    let head = format!("POST /v1/completions HTTP/1.1\r\nx: {}", "a".repeat(60_000));
    let mut sockets = join_all((0..600).map(|_| send_raw(&pod.sidecar, "inference", head.as_bytes()))).await;
    let resident = async || pod.sidecar.resident_bytes() as usize / MIB;
    eventually(PATIENCE, resident, |&mebibytes| mebibytes > 40).await;
    // A later connection stays, so that the free memory is not at the heap's end.
    let _stream = pod.hold_endless().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    sockets.clear();
    eventually(PATIENCE, resident, |&mebibytes| mebibytes < 25).await;
}

#[tokio::test]
async fn a_body_costs_a_small_multiple_of_its_size_whatever_its_shape() {
    let pod = Pod::start("", "--slots 1").await;
    // The fake engine refuses this `max_tokens` before it reaches the options.
    let options = r#"{"":0},"#.repeat(2 * MIB);
    let body = format!(r#"{{"max_tokens":"x","stream":true,"stream_options":{{"x":[{options}0]}}}}"#);
    assert_eq!(pod.sidecar.post("/v1/completions").body(body).send().await.unwrap().status(), 400);
    assert_eq!(metric(&pod.metrics().await, "weir_requests_total", "error"), Some(1.0));
    assert_never_above(LIMIT, &pod.sidecar);
}

#[tokio::test]
async fn answers_too_large_to_hold_arrive_whole_and_are_counted() {
    let pod = limited_pod(8).await;
    let embed = async |mib: usize| {
        let request = pod.sidecar.post("/v1/embeddings").json(&json!({"input": "a b", "dimensions": mib * MIB / 5}));
        let answer = request.send().await.unwrap().bytes().await.unwrap();
        assert!(answer.len() > mib * MIB && answer.ends_with(br#""total_tokens":2}}"#));
    };
    join_all([8, 8, 8, 8, 8, 8, 8, 70].map(embed)).await;
    assert_eq!(pod.until(|report| report.in_flight() == 0).await.totals.prompt_tokens, 16);
    assert_never_above(LIMIT, &pod.sidecar);
}

#[tokio::test]
async fn unfinished_heads_and_uploads_stay_within_the_budget_cut_no_stream_and_make_way() {
    let pod = limited_pod(2).await;
    let services = json!({"team/chat": service(2, [&pod], json!({}))});
    let gateway = Gateway::start(&services, &format!("--memory-limit {LIMIT}")).await;
    let head = format!("POST /v1/completions HTTP/1.1\r\nx: {}", "a".repeat(60_000));
    let upload = post("/v1/completions", 8 * MIB, &" ".repeat(MIB));
    let mut by_model = chat_body(stream(1));
    by_model["model"] = "team/chat".into();
    for proxy in [&gateway.process, &pod.sidecar] {
        let running = gateway.begin(gateway.chat(stream(400))).await;
        pod.until(|report| report.running == 1).await;
        let mut held = Vec::new();
        for (count, purpose, bytes) in [(70, "inference", &upload[..]), (900, "inference", head.as_bytes())] {
            for _ in 0..count {
                held.push(send_raw(proxy, purpose, bytes).await);
            }
        }
        let ask = async || gateway.process.post("/v1/chat/completions").json(&by_model).send().await.ok();
        eventually(PATIENCE, ask, |answer| answer.as_ref().is_some_and(|answer| answer.status() == 200)).await;
        assert_whole(&running.await.unwrap());
        assert_never_above(LIMIT, proxy);
    }
}

#[tokio::test]
async fn idle_connections_to_the_admin_port_fail_no_probe() {
    let pod = limited_pod(1).await;
    let head = format!("GET /livez HTTP/1.1\r\nx: {}", "a".repeat(60_000));
    let mut held = Vec::new();
    for _ in 0..900 {
        held.push(send_raw(&pod.sidecar, "admin", head.as_bytes()).await);
    }
    assert_eq!(pod.admin("/livez").await.status(), 200);
    assert_never_above(LIMIT / 2, &pod.sidecar);
}

#[tokio::test]
async fn a_head_that_never_ends_and_a_reader_that_stops_lose_their_connections() {
    let pod = Pod::start("--tokens-per-second 1e9 --tokens-per-event 1000", "--slots 1").await;
    let gateway = Gateway::start(&json!({"team/chat": service(1, [&pod], json!({}))}), "--reader-timeout 1s").await;
    let mut unfinished = send_raw(&pod.sidecar, "inference", b"POST /v1/completions HTTP/1.1\r\n").await;
    let body = stream(1_000_000_000).to_string();
    let _unread = send_raw(&gateway.process, "inference", &post("/team/chat/v1/completions", body.len(), &body)).await;
    pod.until(|report| report.totals.generated_tokens > 0).await;
    assert_whole(&tokio::time::timeout(PATIENCE, text(gateway.chat(stream(1)))).await.unwrap());
    assert_eq!(tokio::time::timeout(PATIENCE, unfinished.read(&mut [0])).await.unwrap().unwrap(), 0);
}

#[tokio::test]
async fn a_reader_that_is_slow_but_steady_gets_its_whole_answer() {
    let pod = Pod::start("", "--slots 1 --reader-timeout 3s").await;
    let body = json!({"dimensions": 2 * MIB}).to_string();
    let mut socket = send_raw(&pod.sidecar, "inference", &post("/v1/embeddings", body.len(), &body)).await;
    // At this pace, a third of the sidecar's socket takes longer than the timeout.
    let mut piece = vec![0; 16 << 10];
    for _ in 0..60 {
        socket.read_exact(&mut piece).await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    socket.read_exact(&mut vec![0; 10 * MIB - 60 * piece.len()]).await.unwrap();
}

#[tokio::test]
async fn a_stream_is_kept_alive_in_a_queue_and_in_its_prefill_and_a_late_refusal_is_an_event() {
    let pod = Pod::start("", "--slots 1").await;
    pod.set_faults(Faults { frozen: true, ..Faults::default() }).await;
    let asleep = service(1, [], json!({"queue": {"maxWait": "14s"}}));
    let gateway = Gateway::start(&json!({"team/chat": service(1, [&pod], json!({})), "team/asleep": asleep}), "").await;
    let in_prefill = tokio::spawn(gateway.chat(stream(1)).send());
    pod.until(|report| report.running == 1).await;
    let refused = gateway.process.post("/team/asleep/v1/completions").json(&stream(1));
    let waits = async { tokio::join!(in_prefill, pod.chat(stream(1)).send(), text(refused)) };
    let (in_prefill, queued, refused) = tokio::time::timeout(PATIENCE + Duration::from_secs(14), waits).await.unwrap();

    pod.set_faults(Faults::default()).await;
    for response in [in_prefill.unwrap(), queued] {
        let answer = response.unwrap().text().await.unwrap();
        assert!(answer.starts_with(": keep-alive\n\n") && answer.contains("wé"), "{answer}");
        assert_whole(&answer);
    }
    assert!(refused.starts_with(": keep-alive\n\ndata: {\"error\":") && refused.contains("queue_timeout"), "{refused}");
}
