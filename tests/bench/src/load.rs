//! A lean client, so that the proxy is what is measured. It checks every answer.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::json;

pub const PATH: &str = "/v1/chat/completions";

/// Where requests go, and among how many keys they take turns. With none, they carry no key.
#[derive(Clone, Copy)]
pub struct Target {
    pub address: SocketAddr,
    pub keys: usize,
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self { address, keys: 0 }
    }
}

pub fn key(number: usize) -> String {
    format!("sk-{number:048}")
}

struct Connection {
    keys: usize,
    sender: SendRequest<Full<Bytes>>,
    body: Bytes,
    tokens: usize,
}

impl Connection {
    async fn open(Target { address, keys }: Target, stream: bool, tokens: usize) -> anyhow::Result<Self> {
        let socket = tokio::net::TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        let messages = json!([{"role": "user", "content": "Tell me about the rivers of Europe, from the longest to the shortest."}]);
        let body = json!({"model": crate::replay::MODEL, "messages": messages, "stream": stream, "max_tokens": tokens});
        Ok(Self { keys, sender, body: body.to_string().into(), tokens })
    }

    async fn ask(&mut self) -> anyhow::Result<()> {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        let mut request =
            http::Request::post(PATH).header("host", "localhost").header("content-type", "application/json");
        if let Some(number) = SENT.fetch_add(1, Ordering::Relaxed).checked_rem(self.keys) {
            request = request.header("authorization", format!("Bearer {}", key(number)));
        }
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
pub async fn small_answers(
    target: impl Into<Target>,
    connections: usize,
    each: usize,
) -> anyhow::Result<Vec<Duration>> {
    let target = target.into();
    let client = async |_| {
        let (mut connection, mut times) = (Connection::open(target, false, 16).await?, Vec::with_capacity(each));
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
pub async fn streams(target: impl Into<Target>, count: u32, tokens: usize, spread: Duration) -> anyhow::Result<()> {
    let target = target.into();
    let stream = |index| {
        tokio::spawn(async move {
            tokio::time::sleep(spread * index / count).await;
            Connection::open(target, true, tokens).await?.ask().await
        })
    };
    try_join_all((0..count).map(stream)).await?.into_iter().collect()
}
