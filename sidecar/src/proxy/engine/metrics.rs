//! The engine's own metrics. They are scraped in the background, so nobody who reads ours waits on the engine.

use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::proto::MetricFamily;
use tokio::time::Instant;

use super::translate::{Figures, Translation, translate};
use crate::proxy::config::args::EngineKind;

const FRESH_FOR: Duration = Duration::from_secs(5);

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
    /// Keeps a scrape, and returns whether the engine's step counter has moved since the last one.
    pub fn record(&self, text: Bytes, kind: EngineKind) -> bool {
        let translation = translate(&String::from_utf8_lossy(&text), kind);
        let progress = translation.progress;
        let previous = self.0.lock().replace(Scrape { taken: Instant::now(), text, translation });
        progress.is_some() && progress != previous.and_then(|scrape| scrape.translation.progress)
    }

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

    pub fn figures(&self) -> Figures {
        self.fresh(|scrape| scrape.translation.figures).unwrap_or_default()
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
