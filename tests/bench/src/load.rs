//! A lean client, so that the proxy is what is measured. It checks every answer.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::json;

pub const PATH: &str = "/v1/chat/completions";

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    body: Bytes,
    tokens: usize,
}

impl Connection {
    async fn open(address: SocketAddr, stream: bool, tokens: usize) -> anyhow::Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let messages = json!([{"role": "user", "content": "Tell me about the rivers of Europe, from the longest to the shortest."}]);
        let body = json!({"model": "fake", "messages": messages, "stream": stream, "max_tokens": tokens});
        Ok(Self { sender, body: body.to_string().into(), tokens })
    }

    async fn ask(&mut self) -> anyhow::Result<()> {
        let request = http::Request::post(PATH).header("host", "localhost").header("content-type", "application/json");
        self.sender.ready().await?;
        let mut answer = self.sender.send_request(request.body(Full::new(self.body.clone()))?).await?.into_body();
        let mut tokens = 0;
        while let Some(frame) = answer.frame().await {
            // The first byte of the é in each of the fake engine's tokens.
            tokens += frame?.into_data().unwrap_or_default().iter().filter(|&&byte| byte == 0xC3).count();
        }
        ensure!(tokens == self.tokens, "an answer had {tokens} tokens, not {}", self.tokens);
        Ok(())
    }
}

/// Small unstreamed answers, one after another on each connection. Returns how long each took.
pub async fn small_answers(address: SocketAddr, connections: usize, each: usize) -> anyhow::Result<Vec<Duration>> {
    let client = async |_| {
        let (mut connection, mut times) = (Connection::open(address, false, 16).await?, Vec::with_capacity(each));
        for _ in 0..each {
            let began = Instant::now();
            connection.ask().await?;
            times.push(began.elapsed());
        }
        anyhow::Ok(times)
    };
    Ok(try_join_all((0..connections).map(client)).await?.concat())
}

/// Streams that all run at once. They start evenly over `spread`, so that their tokens do not come in step.
pub async fn streams(address: SocketAddr, count: u32, tokens: usize, spread: Duration) -> anyhow::Result<()> {
    let stream = |index| {
        tokio::spawn(async move {
            tokio::time::sleep(spread * index / count).await;
            Connection::open(address, true, tokens).await?.ask().await
        })
    };
    try_join_all((0..count).map(stream)).await?.into_iter().collect()
}
