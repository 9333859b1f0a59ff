//! The sidecar's Prometheus series.

pub mod requests;
mod snapshot;

use prometheus::{Histogram, HistogramOpts, IntCounter, Registry, TextEncoder};
use weir_protocol::report::LoadReport;

use crate::proxy::engine::metrics::EngineMetrics;
use requests::Requests;

const IN_FLIGHT_BUCKETS: [f64; 14] = [1., 2., 3., 4., 6., 8., 16., 32., 64., 128., 256., 512., 1024., 4096.];

pub struct Metrics {
    registry: Registry,
    pub requests: Requests,
    pub tasks_in_flight: Histogram,
    pub unauthorized: IntCounter,
}

impl Metrics {
    pub fn new(probe_callers: &[String]) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let options =
            HistogramOpts::new("weir_tasks_in_flight", "Requests in flight as each one arrives, itself included.");
        let tasks_in_flight = Histogram::with_opts(options.buckets(IN_FLIGHT_BUCKETS.into()))?;
        registry.register(Box::new(tasks_in_flight.clone()))?;
        let unauthorized = IntCounter::new("weir_unauthorized_requests_total", "Requests refused for their API key.")?;
        registry.register(Box::new(unauthorized.clone()))?;
        Ok(Self { requests: Requests::new(&registry, probe_callers)?, registry, tasks_in_flight, unauthorized })
    }

    pub fn render(&self, report: &LoadReport, engine: &EngineMetrics) -> prometheus::Result<String> {
        let mut families = snapshot::families(report, engine.is_stale())?;
        families.extend(engine.families());
        families.extend(self.registry.gather());
        TextEncoder::new().encode_to_string(&families)
    }
}
