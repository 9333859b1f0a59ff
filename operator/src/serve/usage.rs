//! This month's usage as Prometheus counters. They start again with each month, and only the leader has them.

use std::sync::Arc;

use prometheus::{Registry, register_counter_vec_with_registry};
use weir_crds::{UsageLine, UsageRecordSpec};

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
        for record in records {
            let (namespace, service) = record.service.split_once('/').unwrap_or_default();
            for line in &record.lines {
                family.with_label_values(&[namespace, service, &line.caller]).inc_by(value(line).max(0.0));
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
