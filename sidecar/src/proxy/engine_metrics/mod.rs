//! The engine's own metrics. They are scraped in the background, so nobody who reads ours waits on the engine.

mod exposition;
mod names;
mod translate;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use prometheus::proto::MetricFamily;
use tokio::time::{Instant, sleep, timeout};

use super::state::Proxy;
pub use names::EngineKind;
use translate::Translation;

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const FRESH_FOR: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 4 << 20;

struct Scrape {
    taken: Instant,
    text: Bytes,
    translation: Translation,
}

/// Whether the engine publishes a counter that moves with each step.
#[derive(Clone, Copy)]
pub enum StepCounter {
    Fresh,
    /// It did. llama-server's metrics hang with its decoding.
    Stale,
    Absent,
}

/// The last scrape that succeeded.
#[derive(Default)]
pub struct EngineMetrics(Mutex<Option<Scrape>>);

impl EngineMetrics {
    /// `None` for an engine that has never served metrics.
    pub fn is_stale(&self) -> Option<bool> {
        self.0.lock().as_ref().map(|scrape| scrape.taken.elapsed() >= FRESH_FOR)
    }

    /// As the engine wrote them.
    pub fn text(&self) -> Option<Bytes> {
        self.fresh(|scrape| scrape.text.clone())
    }

    /// Under Weir's names.
    pub fn families(&self) -> Vec<MetricFamily> {
        self.fresh(|scrape| scrape.translation.families.clone()).unwrap_or_default()
    }

    pub fn kv_cache_usage(&self) -> Option<f64> {
        self.fresh(|scrape| scrape.translation.kv_cache_usage)?
    }

    pub fn step_counter(&self) -> StepCounter {
        match self.0.lock().as_ref().filter(|scrape| scrape.translation.progress.is_some()) {
            Some(scrape) if scrape.taken.elapsed() < FRESH_FOR => StepCounter::Fresh,
            Some(_) => StepCounter::Stale,
            None => StepCounter::Absent,
        }
    }

    fn fresh<T>(&self, read: impl FnOnce(&Scrape) -> T) -> Option<T> {
        self.0.lock().as_ref().filter(|scrape| scrape.taken.elapsed() < FRESH_FOR).map(read)
    }
}

pub async fn watch(proxy: Arc<Proxy>, kind: EngineKind) {
    loop {
        if let Ok(Some(text)) = timeout(TIMEOUT, scrape(&proxy)).await {
            let translation = translate::translate(&String::from_utf8_lossy(&text), kind);
            let progress = translation.progress;
            let previous = proxy.engine_metrics.0.lock().replace(Scrape { taken: Instant::now(), text, translation });
            if progress.is_some() && progress != previous.and_then(|scrape| scrape.translation.progress) {
                proxy.ledger.lock().note_progress(proxy.now());
            }
        }
        sleep(PERIOD).await;
    }
}

/// As much of the body as came: the lines before a break are still good.
async fn scrape(proxy: &Proxy) -> Option<Bytes> {
    let response = proxy.engine.get("/metrics").await.ok().filter(|response| response.status().is_success())?;
    let (mut body, mut text) = (Limited::new(response.into_body(), MAX_BYTES), Vec::new());
    while let Some(Ok(frame)) = body.frame().await {
        text.extend(frame.into_data().unwrap_or_default());
    }
    Some(text.into())
}
