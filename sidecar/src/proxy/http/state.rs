//! What the handlers of both ports share.

use std::sync::Arc;

use weir_relay::http::memory::Budget;

use crate::proxy::config::args::{EngineKind, ProxyArgs};
use crate::proxy::config::live::LiveSettings;
use crate::proxy::report::metrics::Metrics;
use crate::proxy::watch::pod::Pod;

pub struct Proxy {
    pub pod: Arc<Pod>,
    pub metrics: Metrics,
    pub max_body_bytes: usize,
    pub hides_model_colon: bool,
    /// Whether the engine keeps apart the cached prompts that have different values of `cache_salt`.
    pub salts_cache: bool,
    /// These four are parts of one budget.
    pub connections: Arc<Budget>,
    pub held_answers: Arc<Budget>,
    pub direct_bodies: Arc<Budget>,
    /// As much again for gateways' offers, so that direct requests cannot crowd them out.
    pub offered_bodies: Arc<Budget>,
    /// A part of `held_answers`.
    pub flex_streams: Arc<Budget>,
}

impl Proxy {
    pub fn new(args: &ProxyArgs, settings: LiveSettings) -> anyhow::Result<Self> {
        log(&settings);
        let memory = Budget::of_container(args.memory_limit);
        // A body is in memory twice while it is edited.
        let max_body_bytes = args.max_body_bytes.min(args.memory_limit / 8);
        let for_bodies = args.max_queue_bytes.max(max_body_bytes).min(args.memory_limit / 4);
        let held_answers = memory.part(memory.limit() / 4);
        Ok(Self {
            metrics: Metrics::new(&settings.probe_callers)?,
            pod: Arc::new(Pod::new(args, settings)?),
            max_body_bytes,
            hides_model_colon: args.hide_model_colon,
            salts_cache: matches!(args.engine, EngineKind::Vllm | EngineKind::Sglang),
            connections: memory.part(memory.limit() / 2),
            flex_streams: held_answers.part(held_answers.limit() * 3 / 4),
            held_answers,
            direct_bodies: memory.part(for_bodies),
            offered_bodies: memory.part(for_bodies),
        })
    }

    /// Puts new settings in force. The pod comes last, since from then on its report names them.
    pub fn apply(&self, settings: LiveSettings) {
        log(&settings);
        self.metrics.requests.add_probe_callers(&settings.probe_callers);
        self.pod.set_settings(settings);
    }
}

fn log(settings: &LiveSettings) {
    if let Some(id) = &settings.id {
        tracing::info!(id, "taking up settings");
    }
    if settings.keys.are_missing() {
        tracing::warn!("there are no API keys, so every request is refused");
    }
}
