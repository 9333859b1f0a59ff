//! What the proxy knows of its pod. All of its tasks share this.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use tokio::time::Instant;
use weir_protocol::month::Month;
use weir_protocol::usage::Line;
use weir_relay::http::lifecycle::{Lifecycle, Phase};

use super::sample::LatestSample;
use crate::proxy::config::args::ProxyArgs;
use crate::proxy::config::live::LiveSettings;
use crate::proxy::engine::adapters::Adapters;
use crate::proxy::engine::state::{Engine, EngineState};
use crate::proxy::slots::history::History;
use crate::proxy::slots::ledger::Ledger;
use crate::proxy::slots::usage::UsageBook;

pub struct Pod {
    pub name: String,
    /// Tells this run of the proxy from the one before.
    pub boot_id: String,
    pub revision: Option<String>,
    pub engine: Engine,
    /// `None` unless the pod takes adapters.
    pub adapters: Option<Adapters>,
    pub ledger: Mutex<Ledger<oneshot::Sender<()>>>,
    /// Locked after the ledger, when both are.
    pub history: Mutex<History>,
    /// So is this.
    pub usage: Mutex<UsageBook>,
    pub lifecycle: Lifecycle,
    pub sample: LatestSample,
    settings: RwLock<Arc<LiveSettings>>,
    started: Instant,
}

impl Pod {
    pub fn new(args: &ProxyArgs, settings: LiveSettings) -> anyhow::Result<Self> {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into();
        let boot_id = format!("{:016x}", fastrand::u64(..));
        let mut ledger = Ledger::new(args.slots, settings.max_queue);
        obey(&mut ledger, &settings);
        Ok(Self {
            name: args.pod_name.clone().unwrap_or_else(host_name),
            usage: Mutex::new(UsageBook::new(boot_id.clone())),
            boot_id,
            revision: args.revision.clone(),
            engine: Engine::new(&args.upstream)?,
            adapters: Adapters::new(args),
            ledger: Mutex::new(ledger),
            history: Mutex::default(),
            lifecycle: Lifecycle::default(),
            sample: LatestSample::default(),
            settings: RwLock::new(Arc::new(settings)),
            started: Instant::now(),
        })
    }

    /// The ledger's clock: time since the proxy started.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// The settings in force. A request takes them once, when it arrives.
    pub fn settings(&self) -> Arc<LiveSettings> {
        self.settings.read().clone()
    }

    /// Puts settings in force. The ledger comes first, so that no report names settings that it does not yet obey.
    pub fn set_settings(&self, settings: LiveSettings) {
        obey(&mut self.ledger.lock(), &settings);
        *self.settings.write() = Arc::new(settings);
    }

    pub fn add_usage(&self, payer: Option<&Arc<str>>, line: Line) {
        self.usage.lock().add(Month::of(jiff::Timestamp::now()), payer, line);
    }

    /// How long a request that came now would wait for a slot, if that is known.
    pub fn expected_wait(&self) -> Option<Duration> {
        let load = self.ledger.lock().load(self.now());
        Duration::try_from_secs_f64(self.history.lock().statistics(&load).expected_wait_seconds?).ok()
    }

    /// Whether the pod should get requests. Overload never makes it unready, or it would pass its load to the others.
    pub fn is_ready(&self) -> bool {
        self.engine.state() == EngineState::Up && self.lifecycle.phase() == Phase::Serving
    }
}

fn obey<Waker>(ledger: &mut Ledger<Waker>, settings: &LiveSettings) {
    ledger.set_max_queue(settings.max_queue);
    ledger.set_token_target(settings.token_target);
}

/// Tells requests that they have their slots. If one has just gone, its own ticket passes the slot on.
pub fn grant(waiting: Vec<oneshot::Sender<()>>) {
    for request in waiting {
        let _ = request.send(());
    }
}
