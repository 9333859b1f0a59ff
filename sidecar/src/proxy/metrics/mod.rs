//! The sidecar's Prometheus series.

mod requests;
mod snapshot;

use prometheus::{Histogram, HistogramOpts, Registry, TextEncoder};
use weir_protocol::report::LoadReport;

use super::request::RequestType;
pub use requests::RequestSeries;
use requests::Requests;

const IN_FLIGHT_BUCKETS: [f64; 14] = [1., 2., 3., 4., 6., 8., 16., 32., 64., 128., 256., 512., 1024., 4096.];

pub struct Metrics {
    registry: Registry,
    requests: Requests,
    pub tasks_in_flight: Histogram,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let options =
            HistogramOpts::new("weir_tasks_in_flight", "Requests in flight as each one arrives, itself included.");
        let tasks_in_flight = Histogram::with_opts(options.buckets(IN_FLIGHT_BUCKETS.into()))?;
        registry.register(Box::new(tasks_in_flight.clone()))?;
        Ok(Self { requests: Requests::new(&registry)?, registry, tasks_in_flight })
    }

    pub fn series(&self, caller: Option<&str>, kind: RequestType) -> std::sync::Arc<RequestSeries> {
        self.requests.series(caller, kind)
    }

    pub fn render(&self, report: &LoadReport) -> prometheus::Result<String> {
        let mut families = snapshot::families(report)?;
        families.extend(self.registry.gather());
        TextEncoder::new().encode_to_string(&families)
    }
}
