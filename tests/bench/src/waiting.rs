//! What 10,000 waiting requests cost the gateway, beside HAProxy holding them in its own queue.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::contenders::Server;
use crate::figures::median;
use crate::replay::MODEL;

const REQUESTS: usize = 10_000;

pub async fn run() -> anyhow::Result<()> {
    println!("| Each body | HAProxy, MiB | Weir, MiB | Weir ÷ HAProxy | A 429 takes, ms |\n|---|---|---|---|---|");
    measure(4).await?;
    measure(20).await
}

/// The memory is what is used beyond the bodies.
async fn measure(kilobytes: usize) -> anyhow::Result<()> {
    let body =
        json!({"model": MODEL, "messages": [{"role": "user", "content": "x".repeat(kilobytes * 1000)}]}).to_string();
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: bench\r\ncontent-type: application/json\r\naccept: */*";
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let send = async |server: &Server| {
        let mut socket = TcpStream::connect(server.address).await?;
        socket.write_all(request.as_bytes()).await?;
        anyhow::Ok(socket)
    };
    let hold = async |server: &Server| {
        let (before, mut sockets) = (server.resident_bytes()?, Vec::new());
        for _ in 0..REQUESTS {
            sockets.push(send(server).await?);
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
        ensure!(sockets.iter().all(|socket| socket.try_read(&mut [0]).is_err()), "a request was not held");
        anyhow::Ok(((server.resident_bytes()? - before - (REQUESTS * body.len()) as f64) / f64::from(1 << 20), sockets))
    };

    let stuck = Server::engine(1e-3).await?;
    let backend = format!("option http-buffer-request\n server engine {} maxconn 1", stuck.address);
    let (theirs, _) = hold(&Server::balancer(&backend, REQUESTS + 10).await?).await?;
    let gateway = Server::gateway(json!({"slots": 1, "pods": [], "queue": {"maxLength": REQUESTS}})).await?;
    let (ours, _sockets) = hold(&gateway).await?;
    let mut refusals = Vec::new();
    for _ in 0..101 {
        let (began, mut status) = (Instant::now(), [0; 12]);
        send(&gateway).await?.read_exact(&mut status).await?;
        ensure!(status == *b"HTTP/1.1 429", "a request past the limit was not refused");
        refusals.push(began.elapsed().as_secs_f64() * 1e3);
    }
    println!("| {kilobytes} kB | {theirs:.0} | {ours:.0} | {:.2} | {:.2} |", ours / theirs, median(refusals));
    Ok(())
}
