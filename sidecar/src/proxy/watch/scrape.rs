//! Scrapes the engine's own metrics.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use tokio::time::{sleep, timeout};
use weir_relay::http::upstream::Upstream;

use super::pod::{Pod, grant};
use crate::proxy::config::args::EngineKind;
use crate::proxy::engine::state::EngineState;
use crate::proxy::engine::translate::Figures;
use crate::proxy::slots::capacity::{CacheUse, EngineLoad};
use crate::proxy::slots::unmetered::{Account, Tokens};

const PERIOD: Duration = Duration::from_secs(1);
/// While requests wait for the engine to have room.
const SHORT_PERIOD: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 4 << 20;

/// `count` is given the tokens that no answer has told of.
pub async fn watch(pod: Arc<Pod>, kind: EngineKind, count: impl Fn(&Account, Tokens)) {
    loop {
        let figures = match timeout(TIMEOUT, scrape(&pod.engine.upstream)).await {
            Ok(Some(text)) => {
                if pod.engine.metrics.record(text, kind) {
                    pod.ledger.lock().note_progress(pod.now());
                }
                pod.engine.metrics.figures()
            }
            _ => Figures::default(),
        };
        for (account, tokens) in apply(&pod, figures) {
            count(&account, tokens);
        }
        let awaits_room = pod.ledger.lock().awaits_room(pod.now());
        sleep(if awaits_room { SHORT_PERIOD } else { PERIOD }).await;
    }
}

fn apply(pod: &Pod, figures: Figures) -> Vec<(Account, Tokens)> {
    let cache = figures.kv_cache_tokens.zip(figures.kv_cache_usage);
    let load = EngineLoad {
        running: figures.running.map(|running| running as u32),
        waiting: figures.waiting.unwrap_or(0.0) as u32,
        cache: cache.map(|(size, usage)| CacheUse { size, used: size * usage }),
    };
    let is_absent = matches!(pod.engine.state(), EngineState::Starting | EngineState::Down);
    let mut ledger = pod.ledger.lock();
    grant(ledger.observe_engine(pod.now(), load));
    let Some((prompt, generated)) = figures.prompt_tokens.zip(figures.generated_tokens) else {
        if is_absent {
            ledger.expect_new_counters();
        }
        return Vec::new();
    };
    let tokens = Tokens { prompt: prompt as u64, generated: generated as u64 };
    ledger.reconcile(pod.now(), tokens, load.running > Some(0))
}

/// As much of the body as came: the lines before a break are still good.
async fn scrape(engine: &Upstream) -> Option<Bytes> {
    let response = engine.get("/metrics").await.ok().filter(|response| response.status().is_success())?;
    let mut body = Limited::new(response.into_body(), MAX_BYTES);
    let mut text = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        text.extend(frame.into_data().unwrap_or_default());
    }
    Some(text.into())
}
