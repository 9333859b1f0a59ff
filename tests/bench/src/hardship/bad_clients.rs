//! Clients that flood, stop, or send what no engine takes, both through the gateways and straight to the pods.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use weir_testkit::client;

use crate::replay::MODEL;

const MIB: usize = 1 << 20;
const PERIOD: Duration = Duration::from_secs(5);
/// More than a sidecar's budget holds.
const UNFINISHED_HEADS: usize = 3000;
const STALLED_UPLOADS: usize = 40;
/// A socket is held for this many periods, unless the proxy closes it first.
const ROUNDS_HELD: usize = 3;

/// Each round is aimed at the next proxy. Ends only with an error.
pub async fn run(gateways: &[SocketAddr], pods: &[SocketAddr]) -> anyhow::Result<()> {
    let http = client::http(false)?;
    let options = r#"{"":0},"#.repeat(2 * MIB);
    let bodies = [
        format!(r#"{{"model":"{MODEL}","max_tokens":"x","stream":true,"stream_options":{{"x":[{options}0]}}}}"#),
        json!({"model": MODEL, "fault": "fail"}).to_string(),
        "not JSON".into(),
    ];
    let large_answer = json!({"model": MODEL, "dimensions": 12 * MIB});
    let endless = json!({"model": MODEL, "stream": true, "max_tokens": u32::MAX}).to_string();
    let raw = [
        (1, post(endless.len(), &endless)),
        (STALLED_UPLOADS, post(16 * MIB, &" ".repeat(4 * MIB))),
        (UNFINISHED_HEADS, format!("POST /v1/completions HTTP/1.1\r\nx: {}", "a".repeat(60_000))),
    ];
    let mut held = VecDeque::new();
    for &proxy in gateways.iter().chain(pods).cycle() {
        sleep(PERIOD).await;
        // Whatever these are answered is right, as long as it harms no other request.
        for body in &bodies {
            let _ = http.post(format!("http://{proxy}/v1/completions")).timeout(PERIOD).body(body.clone()).send().await;
        }
        let embed = http.post(format!("http://{proxy}/v1/embeddings")).timeout(PERIOD).json(&large_answer);
        let unread = embed.send().await;
        let mut sockets = Vec::new();
        for (count, bytes) in &raw {
            for _ in 0..*count {
                let mut socket = TcpStream::connect(proxy).await?;
                let _ = timeout(PERIOD, socket.write_all(bytes.as_bytes())).await;
                sockets.push(socket);
            }
        }
        held.push_front((sockets, unread));
        held.truncate(ROUNDS_HELD);
    }
    Ok(())
}

fn post(length: usize, body: &str) -> String {
    format!("POST /v1/completions HTTP/1.1\r\nhost: bench\r\ncontent-length: {length}\r\n\r\n{body}")
}
