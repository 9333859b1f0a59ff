//! The engine's own Prometheus series. They are atomics, so a scrape never waits for a step.

use prometheus::{
    Gauge, Histogram, IntCounter, IntGauge, Registry, TextEncoder, exponential_buckets, register_gauge_with_registry,
    register_histogram_with_registry, register_int_counter_with_registry, register_int_gauge_with_registry,
};

pub struct Metrics {
    registry: Registry,
    pub running: IntGauge,
    pub waiting: IntGauge,
    pub prompt_tokens: IntCounter,
    pub generated_tokens: IntCounter,
    pub step_tokens: Histogram,
    pub load_seconds: Gauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("weir_engine".into()), None)?;
        Ok(Self {
            running: register_int_gauge_with_registry!("requests_running", "Requests that hold a slot.", registry)?,
            waiting: register_int_gauge_with_registry!("requests_waiting", "Requests waiting for a slot.", registry)?,
            prompt_tokens: register_int_counter_with_registry!("prompt_tokens_total", "Prompt tokens read.", registry)?,
            generated_tokens: register_int_counter_with_registry!(
                "generated_tokens_total",
                "Tokens generated.",
                registry
            )?,
            step_tokens: register_histogram_with_registry!(
                "step_tokens",
                "Tokens in one step of the model.",
                exponential_buckets(1.0, 2.0, 10)?,
                registry
            )?,
            load_seconds: register_gauge_with_registry!("load_seconds", "How long the model took to load.", registry)?,
            registry,
        })
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
