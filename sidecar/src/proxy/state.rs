//! What the proxy's tasks share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;
use weir_protocol::health::Thresholds;
use weir_protocol::report::{self, LoadReport};
use weir_relay::http::lifecycle::{Lifecycle, Phase};
use weir_protocol::priority::Priority;
use weir_relay::http::upstream::Upstream;

use super::Args;
use super::engine::EngineState;
use super::engine_metrics::EngineMetrics;
use super::grade::{Facts, grade};
use super::keys::Keys;
use super::ledger::Ledger;
use super::metrics::Metrics;
use super::sample::LatestSample;
use super::statistics::History;

pub struct Proxy {
    pub engine: Upstream,
    pub engine_state: watch::Sender<EngineState>,
    pub ledger: Mutex<Ledger<oneshot::Sender<()>>>,
    /// Locked after the ledger, when both are.
    pub history: Mutex<History>,
    pub engine_metrics: EngineMetrics,
    pub keys: Option<Keys>,
    pub max_body_bytes: usize,
    /// A permit for each byte of the bodies that have not yet gone to the engine.
    pub room: Semaphore,
    /// As much again, so that direct requests cannot crowd out a gateway's.
    pub room_for_offers: Semaphore,
    pub metrics: Metrics,
    pub lifecycle: Lifecycle,
    pub sample: LatestSample,
    pub max_wait: Duration,
    pub max_priority: Priority,
    pub probe_callers: Vec<String>,
    pub pod_name: String,
    thresholds: Thresholds,
    started: Instant,
    boot_id: String,
}

impl Proxy {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        let room = || Semaphore::new(args.max_queue_bytes.clamp(args.max_body_bytes, Semaphore::MAX_PERMITS));
        Ok(Self {
            engine: Upstream::new(&args.upstream)?,
            engine_state: watch::Sender::new(EngineState::Starting),
            ledger: Mutex::new(Ledger::new(args.slots, args.max_queue)),
            max_body_bytes: args.max_body_bytes,
            room: room(),
            room_for_offers: room(),
            metrics: Metrics::new(&args.probe_callers)?,
            history: Mutex::default(),
            engine_metrics: EngineMetrics::default(),
            keys: args.api_keys_dir.clone().map(Keys::follow).transpose()?,
            lifecycle: Lifecycle::default(),
            sample: LatestSample::default(),
            max_wait: args.max_wait,
            max_priority: args.max_priority,
            probe_callers: args.probe_callers.clone(),
            pod_name: args
                .pod_name
                .clone()
                .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into()),
            thresholds: Thresholds {
                warning_percent: args.warning_load_percent,
                critical_percent: args.critical_load_percent,
            },
            started: Instant::now(),
            boot_id: format!("{:016x}", fastrand::u64(..)),
        })
    }

    /// The ledger's clock: time since the proxy started.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn set_engine_state(&self, state: EngineState) {
        if self.engine_state.send_if_modified(|current| std::mem::replace(current, state) != state) {
            tracing::info!(?state, "the engine's state changed");
        }
    }

    /// Overload never makes a pod unready, or it would pass its load to the others.
    pub fn is_ready(&self) -> bool {
        *self.engine_state.borrow() == EngineState::Up && self.lifecycle.phase() == Phase::Serving
    }

    pub fn report(&self) -> LoadReport {
        let load = self.ledger.lock().load(self.now());
        let resources = self.sample.get();
        let facts = Facts {
            engine: *self.engine_state.borrow(),
            draining: self.lifecycle.phase() != Phase::Serving,
            load: &load,
            resources: resources.as_ref(),
            kv_cache_usage: self.engine_metrics.kv_cache_usage(),
        };
        LoadReport {
            version: report::VERSION,
            boot_id: self.boot_id.clone(),
            verdict: grade(&facts, self.thresholds),
            slots: load.slots,
            running: load.running,
            queued: load.queued,
            peak_in_flight: load.peak_in_flight,
            tokens_per_second: load.tokens_per_second,
            totals: load.totals,
            statistics: self.history.lock().statistics(&load),
            resources,
        }
    }
}
