//! Sends a trace's requests at their times, and checks every answer.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use weir_cli::trace::{BLOCK_TOKENS, Trace};
use weir_simulator::{Arrival, Engine};
use weir_testkit::client;

pub const MODEL: &str = "bench/chat";

pub struct Answer {
    /// In the trace's own seconds.
    pub first_token: f64,
    pub cached_tokens: f64,
}

/// The fake engine's flags for being this replica, `speed` times as fast.
pub fn engine_flags(engine: &Engine, speed: f64) -> String {
    let [step, each, chunk] = [engine.step_seconds, engine.step_seconds_per_request, engine.chunk_seconds]
        .map(|seconds| (seconds / speed * 1e6).round());
    let prefill = engine.prefill_tokens_per_second * speed;
    format!(
        "--slots {} --step {step}us --step-per-request {each}us --chunk {chunk}us --prefill-tokens-per-second {prefill}",
        engine.slots
    )
}

/// Each request goes to one of the base `urls`, at random.
pub async fn send(trace: &Trace, urls: &[String], speed: f64) -> anyhow::Result<Vec<Answer>> {
    let (http, began, mut dice) = (client::http(false)?, Instant::now(), fastrand::Rng::with_seed(1));
    let mut requests = Vec::new();
    for (index, &arrival) in trace.arrivals.iter().enumerate() {
        let messages = json!([{"role": "user", "content": prompt(&arrival, trace.blocks.get(index).map_or(&[], Vec::as_slice), &mut dice)}]);
        let body = json!({"model": MODEL, "messages": messages, "max_tokens": arrival.output_tokens.max(1), "stream": true, "stream_options": {"include_usage": true}});
        let request = http.post(format!("{}/chat/completions", urls[dice.usize(..urls.len())])).json(&body);
        let due = began + Duration::from_secs_f64(arrival.seconds / speed);
        sleep_until(due).await;
        requests.push(tokio::spawn(async move {
            let (mut response, mut bytes, mut first_token) =
                (request.send().await?.error_for_status()?, Vec::new(), None);
            while let Some(piece) = response.chunk().await? {
                // The first byte of the é in each of the fake engine's tokens.
                first_token =
                    first_token.or_else(|| piece.contains(&0xC3).then(|| due.elapsed().as_secs_f64() * speed));
                bytes.extend_from_slice(&piece);
            }
            let text = String::from_utf8(bytes)?;
            let last = client::events(&text[text.rfind("data: {").context("no event")?..])?;
            let usage = &last[0]["usage"];
            ensure!(usage["completion_tokens"] == arrival.output_tokens.max(1), "an answer was short: {usage}");
            let cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_f64().unwrap_or(0.0);
            Ok(Answer { first_token: first_token.context("no token")?, cached_tokens })
        }));
    }
    try_join_all(requests).await?.into_iter().collect()
}

/// A word of four bytes for each token. Blocks with one id have the same words.
fn prompt(arrival: &Arrival, blocks: &[u64], dice: &mut fastrand::Rng) -> String {
    let mut text = String::new();
    for block in 0..arrival.prompt_tokens.div_ceil(BLOCK_TOKENS) as usize {
        let mut letters = fastrand::Rng::with_seed(blocks.get(block).copied().unwrap_or_else(|| dice.u64(..)));
        text.extend(
            (0..BLOCK_TOKENS).flat_map(|_| [letters.lowercase(), letters.lowercase(), letters.lowercase(), ' ']),
        );
    }
    text.truncate(arrival.prompt_tokens as usize * 4);
    text
}
