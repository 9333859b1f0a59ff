//! Each load gives one figure. `number` is new for each round, and the same for both servers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use weir_testkit::client::{events, http};

use super::texts;
use crate::contenders::Server;

#[derive(Clone, Copy)]
pub enum Load {
    Streams(usize),
    SharedPrompt,
    Edit,
    LongestPause,
}

pub struct Answer {
    tokens: f64,
    arrivals: Vec<Instant>,
}

/// llama-server's defaults, spelled out so that both servers do the same work.
fn sampled(messages: Value, max_tokens: u32, seed: usize) -> Value {
    json!({
        "messages": messages, "max_tokens": max_tokens, "ignore_eos": true, "seed": seed,
        "temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05,
    })
}

pub async fn ask(server: &Server, mut body: Value) -> Result<Answer> {
    (body["stream"], body["stream_options"]) = (true.into(), json!({"include_usage": true}));
    let route = if body["prompt"].is_null() { "chat/completions" } else { "completions" };
    let request = http(false)?.post(format!("http://{}/v1/{route}", server.address)).json(&body);
    let (mut response, mut bytes, mut arrivals) = (request.send().await?, Vec::new(), Vec::new());
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        arrivals.push(Instant::now());
    }
    let events = events(str::from_utf8(&bytes)?)?;
    let tokens = events.last().and_then(|last| last["usage"]["completion_tokens"].as_f64()).context("no usage")?;
    Ok(Answer { tokens, arrivals })
}

/// From sending the first to the end of the last, prompts included.
async fn tokens_per_second(server: &Server, bodies: impl IntoIterator<Item = Value>) -> Result<f64> {
    let began = Instant::now();
    let answers = try_join_all(bodies.into_iter().map(|body| ask(server, body))).await?;
    Ok(answers.iter().map(|answer| answer.tokens).sum::<f64>() / began.elapsed().as_secs_f64())
}

/// For a server that may be too slow to finish anything. Each chunk of a stream is a token.
pub async fn chunks_per_second(server: &Server, number: usize, limit: Duration) -> Result<f64> {
    let (mut body, mut bytes) = (sampled(texts::question(number), 4000, number), Vec::new());
    body["stream"] = true.into();
    let read = async {
        let request = http(false)?.post(format!("http://{}/v1/chat/completions", server.address)).json(&body);
        let mut response = request.send().await?.error_for_status()?;
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
        }
        anyhow::bail!("the answer ended early")
    };
    tokio::time::timeout(limit, read).await.unwrap_or(Ok(()))?;
    Ok(String::from_utf8_lossy(&bytes).matches(r#"{"content":""#).count() as f64 / limit.as_secs_f64())
}

impl Load {
    pub async fn measure(self, server: &Server, number: usize) -> Result<f64> {
        match self {
            Self::Streams(count) => {
                let body = |stream| sampled(texts::question(number + stream), 128, number + stream);
                tokens_per_second(server, (0..count).map(body)).await
            }
            Self::SharedPrompt => {
                let body = |stream| sampled(texts::after_shared_rules(number, stream), 64, number + stream);
                tokens_per_second(server, (0..8).map(body)).await
            }
            Self::Edit => {
                let body =
                    json!({"prompt": texts::edit(number), "temperature": 0, "max_tokens": 240, "ignore_eos": true});
                tokens_per_second(server, [body]).await
            }
            Self::LongestPause => longest_pause_ms(server, number).await,
        }
    }
}

async fn longest_pause_ms(server: &Server, number: usize) -> Result<f64> {
    let long = async {
        tokio::time::sleep(Duration::from_millis(400)).await;
        let sent = Instant::now();
        ask(server, sampled(texts::long(number + 1), 1, 0)).await.map(|_| (sent, Instant::now()))
    };
    let (running, (sent, read)) = tokio::try_join!(ask(server, sampled(texts::question(number), 160, number)), long)?;
    ensure!(running.arrivals.last() > Some(&read), "the running stream ended before the long prompt was read");
    let pauses = running.arrivals.windows(2).filter(|pair| pair[1] > sent).map(|pair| pair[1] - pair[0]);
    Ok(pauses.max().context("no token came")?.as_secs_f64() * 1000.0)
}
