//! What the handlers of both ports share.

use std::sync::Arc;

use crate::proxy::config::args::ProxyArgs;
use crate::proxy::config::live::LiveSettings;
use crate::proxy::report::metrics::Metrics;
use crate::proxy::slots::body_budget::BodyBudget;
use crate::proxy::watch::pod::Pod;

pub struct Proxy {
    pub pod: Arc<Pod>,
    pub metrics: Metrics,
    pub max_body_bytes: usize,
    pub direct_bodies: BodyBudget,
    /// As much again for gateways' offers, so that direct requests cannot crowd them out.
    pub offered_bodies: BodyBudget,
}

impl Proxy {
    pub fn new(args: &ProxyArgs, settings: LiveSettings) -> anyhow::Result<Self> {
        log(&settings);
        let budget_bytes = args.max_queue_bytes.max(args.max_body_bytes);
        Ok(Self {
            metrics: Metrics::new(&settings.probe_callers)?,
            pod: Arc::new(Pod::new(args, settings)?),
            max_body_bytes: args.max_body_bytes,
            direct_bodies: BodyBudget::new(budget_bytes),
            offered_bodies: BodyBudget::new(budget_bytes),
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
