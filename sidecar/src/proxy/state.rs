//! What the proxy's tasks share.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use weir_protocol::health::Thresholds;
use weir_protocol::report::{self, LoadReport};

use super::Args;
use super::drain::{Lifecycle, Phase};
use super::engine::{Engine, EngineState};
use super::grade::{Facts, grade};
use super::ledger::Ledger;
use super::metrics::Metrics;
use super::sample::LatestSample;
use super::upload::Uploads;

pub struct Proxy {
    pub engine: Engine,
    pub engine_state: watch::Sender<EngineState>,
    pub ledger: Mutex<Ledger<oneshot::Sender<()>>>,
    pub uploads: Uploads,
    pub metrics: Metrics,
    pub lifecycle: Lifecycle,
    pub sample: LatestSample,
    pub max_wait: Duration,
    thresholds: Thresholds,
    started: Instant,
    boot_id: String,
}

impl Proxy {
    pub fn new(args: &Args) -> anyhow::Result<Self> {
        Ok(Self {
            engine: Engine::new(args.upstream.clone()),
            engine_state: watch::Sender::new(EngineState::Starting),
            ledger: Mutex::new(Ledger::new(args.slots, args.max_queue)),
            uploads: Uploads::new(args.max_body_bytes, args.max_queue_bytes),
            metrics: Metrics::new()?,
            lifecycle: Lifecycle::new(),
            sample: LatestSample::default(),
            max_wait: args.max_wait,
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
            resources,
        }
    }
}
