//! One caller's load, of which some is expected to be refused.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::client::{events, http};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

#[derive(Clone, clap::Args)]
pub struct Args {
    /// Base URLs, ending in /v1. The clients take them in turn
    #[arg(long = "url", required = true)]
    pub urls: Vec<String>,
    #[arg(long)]
    pub key: String,
    #[arg(long, default_value = "normal")]
    pub priority: String,
    #[arg(long)]
    pub clients: usize,
    /// No request starts after this
    #[arg(long, value_parser = humantime::parse_duration)]
    pub duration: Duration,
    /// The length of each answer
    #[arg(long)]
    pub tokens: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub answered: u64,
    /// With a 429. Any other error fails the load.
    pub refused: u64,
    /// Of the answers that had ended when the time was up.
    pub tokens_in_time: u64,
    /// For a first token.
    pub longest_wait: Duration,
}

pub async fn run(args: &Args) -> anyhow::Result<Tally> {
    let (http, tally) = (http(false)?, Mutex::new(Tally::default()));
    let body = json!({
        "messages": [{"role": "user", "content": "Tell me about rivers."}],
        "max_tokens": args.tokens,
        "stream": true,
        "stream_options": {"include_usage": true},
    });
    let deadline = Instant::now() + args.duration;
    let client = async |url: &String| {
        while Instant::now() < deadline {
            let request = http.post(format!("{url}/chat/completions")).bearer_auth(&args.key);
            let began = Instant::now();
            let response = request.header("weir-priority", &args.priority).json(&body).send().await?;
            let (wait, status) = (began.elapsed(), response.status());
            let text = response.text().await?;
            // After a long wait, a refusal comes as an event.
            if status == 429 || text.contains("rate_limit_error") {
                tally.lock().refused += 1;
                tokio::time::sleep(PAUSE_AFTER_REFUSAL).await;
                continue;
            }
            let usage = events(&text)?.pop().unwrap_or_default()["usage"].take();
            ensure!(usage["completion_tokens"] == args.tokens, "the answer is not whole: {usage}");
            let mut tally = tally.lock();
            tally.answered += 1;
            tally.longest_wait = tally.longest_wait.max(wait);
            if Instant::now() < deadline {
                tally.tokens_in_time += usage["prompt_tokens"].as_u64().unwrap_or(0) + u64::from(args.tokens);
            }
        }
        anyhow::Ok(())
    };
    try_join_all(args.urls.iter().cycle().take(args.clients).map(client)).await?;
    Ok(tally.into_inner())
}
