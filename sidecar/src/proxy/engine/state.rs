//! The engine's state, and how long it has been in it.

use std::time::Duration;

use http::uri::Authority;
use parking_lot::Mutex;
use tokio::time::Instant;
use weir_relay::http::upstream::Upstream;

use super::metrics::EngineMetrics;

/// `Starting` until the first healthy answer. An engine that is `Up` or `Failing` can stall. It is then up again when
/// it makes progress, or by way of `Down` when it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineState {
    Starting,
    Up,
    /// It listens, and says that it is unhealthy.
    Failing,
    Stalled,
    /// It has stopped listening, and may be loading again.
    Down,
}

struct LastChange {
    state: EngineState,
    at: Instant,
}

/// The one engine behind this proxy.
pub struct Engine {
    pub upstream: Upstream,
    pub metrics: EngineMetrics,
    last_change: Mutex<LastChange>,
}

impl Engine {
    pub fn new(address: &Authority) -> anyhow::Result<Self> {
        Ok(Self {
            upstream: Upstream::new(address)?,
            metrics: EngineMetrics::default(),
            last_change: Mutex::new(LastChange { state: EngineState::Starting, at: Instant::now() }),
        })
    }

    pub fn state(&self) -> EngineState {
        self.last_change.lock().state
    }

    pub fn set_state(&self, state: EngineState) {
        let mut last_change = self.last_change.lock();
        if last_change.state != state {
            *last_change = LastChange { state, at: Instant::now() };
            tracing::info!(?state, "the engine's state changed");
        }
    }

    /// How long it has been stalled without a break, if it is.
    pub fn stalled_for(&self) -> Option<Duration> {
        let last_change = self.last_change.lock();
        (last_change.state == EngineState::Stalled).then(|| last_change.at.elapsed())
    }
}
