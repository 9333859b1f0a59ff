//! This month's usage as Prometheus counters. They start again with each month, and only the leader has them.

use std::sync::Arc;

use prometheus::{Registry, register_counter_vec_with_registry};
use weir_crds::{UsageLine, UsageRecordSpec};
use weir_protocol::usage::OTHERS;

/// Over all services. Each takes five series, and a scrape builds them all in memory.
const MOST_NAMED_LINES: usize = 10_000;

/// A name between `weir_usage_` and `_total`, its help, and its value.
type Series = (&'static str, &'static str, fn(&UsageLine) -> f64);

const SERIES: [Series; 5] = [
    ("requests", "Requests that a caller has made.", |line| line.requests as f64),
    ("prompt_tokens", "Their prompt tokens, the cached ones included.", |line| line.prompt_tokens as f64),
    ("cached_tokens", "Their prompt tokens that were cached.", |line| line.cached_tokens as f64),
    ("generated_tokens", "Their generated tokens.", |line| line.generated_tokens as f64),
    ("gpu_seconds", "Their part of the GPUs' time.", |line| line.gpu_seconds),
];

pub fn register(registry: &Registry, records: &[Arc<UsageRecordSpec>]) -> prometheus::Result<()> {
    let labels = ["namespace", "inference_service", "caller"];
    for (name, help, value) in SERIES {
        let family = register_counter_vec_with_registry!(format!("weir_usage_{name}_total"), help, &labels, registry)?;
        let mut named = 0;
        for record in records {
            let (namespace, service) = record.service.split_once('/').unwrap_or_default();
            for line in &record.lines {
                named += 1;
                let caller = if named <= MOST_NAMED_LINES { &line.caller } else { OTHERS };
                family.with_label_values(&[namespace, service, caller]).inc_by(value(line).max(0.0));
            }
        }
    }
    // Idle time is no counter: it falls when a long request ends and takes its part.
    let help = "The time that a service's pods have held GPUs, used or idle.";
    let held = register_counter_vec_with_registry!("weir_usage_held_gpu_seconds_total", help, &labels[..2], registry)?;
    for record in records {
        let values: [&str; 2] = record.service.split_once('/').unwrap_or_default().into();
        held.with_label_values(&values).inc_by(record.gpu_seconds.max(0.0));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_limit_are_added_up_for_each_service() {
        let line = |caller: u32| UsageLine { caller: caller.to_string(), requests: 1, ..UsageLine::default() };
        let record = |service: &str| UsageRecordSpec {
            lines: (0..4000).map(line).collect(),
            ..UsageRecordSpec::new("2027-01".parse().unwrap(), service.into())
        };
        let registry = Registry::new();
        register(&registry, &["a/a", "b/b", "c/c", "d/d"].map(|service| Arc::new(record(service)))).unwrap();
        let families = registry.gather();
        let requests =
            families.iter().find(|family| family.name() == "weir_usage_requests_total").unwrap().get_metric();
        assert_eq!(requests.len(), MOST_NAMED_LINES + 2);
        assert_eq!(requests.iter().map(|series| series.get_counter().get_value()).sum::<f64>(), 16_000.0);
    }
}
