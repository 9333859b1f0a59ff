//! Series that describe this moment. They are built anew for each scrape, so that an unknown figure is absent.

use prometheus::proto::MetricFamily;
use prometheus::{
    Registry, register_counter_with_registry, register_gauge_vec_with_registry, register_gauge_with_registry,
};
use weir_protocol::report::LoadReport;
use weir_protocol::resources::{Gpu, Resources};

pub fn families(report: &LoadReport, engine_stale: Option<bool>) -> prometheus::Result<Vec<MetricFamily>> {
    let registry = Registry::new();
    let unknown = Resources::default();
    let resources = report.resources.as_ref().unwrap_or(&unknown);
    for (name, help, value) in [
        ("weir_requests_running", "Requests that hold a slot.", Some(report.running.into())),
        ("weir_queue_depth", "Requests waiting for a slot.", Some(report.queued.into())),
        ("weir_in_flight", "Requests running or waiting.", Some(report.in_flight().into())),
        ("weir_slots", "Requests that can run at once.", Some(report.slots.into())),
        ("weir_health_level", "0 is OK, 1 is Warning, 2 is Critical.", Some((report.verdict.level as u8).into())),
        ("weir_tokens_per_second", "Tokens generated in the last 10 s, per second.", Some(report.tokens_per_second)),
        (
            "weir_expected_wait_seconds",
            "How long a new request would wait for a slot.",
            report.statistics.expected_wait_seconds,
        ),
        ("weir_failed_requests_total", "Requests that the engine failed.", Some(report.totals.engine_failures as f64)),
        ("weir_engine_metrics_stale", "1 while the engine's own metrics cannot be read.", engine_stale.map(f64::from)),
        ("weir_cpu_seconds_total", "CPU time used by the engine's container.", resources.cpu_seconds),
        (
            "weir_cpu_throttled_seconds_total",
            "Time that its CPU limit held the engine back.",
            resources.cpu_throttled_seconds,
        ),
        ("weir_cpu_utilization_ratio", "The engine's CPU use, as a share of its limit.", resources.cpu_utilization()),
        ("weir_memory_bytes", "The working set of the engine's container.", bytes(resources.memory_bytes)),
    ] {
        match value {
            Some(value) if name.ends_with("_total") => {
                register_counter_with_registry!(name, help, registry)?.inc_by(value)
            }
            Some(value) => register_gauge_with_registry!(name, help, registry)?.set(value),
            None => {}
        }
    }
    for (name, help, figure) in GPU_SERIES {
        let family = register_gauge_vec_with_registry!(name, help, &["gpu", "uuid"], registry)?;
        for (gpu, value) in resources.gpus.iter().filter_map(|gpu| Some((gpu, figure(gpu)?))) {
            family.with_label_values(&[&gpu.index.to_string(), gpu.uuid.as_deref().unwrap_or_default()]).set(value);
        }
    }
    Ok(registry.gather())
}

type GpuFigure = fn(&Gpu) -> Option<f64>;

const GPU_SERIES: [(&str, &str, GpuFigure); 7] = [
    ("weir_gpu_utilization_ratio", "The share of recent time in which a kernel ran.", |gpu| {
        Some(f64::from(gpu.utilization_percent?) / 100.0)
    }),
    ("weir_gpu_memory_used_bytes", "GPU memory in use.", |gpu| bytes(gpu.memory_used_bytes)),
    ("weir_gpu_memory_free_bytes", "GPU memory not in use.", |gpu| bytes(gpu.memory_free_bytes)),
    ("weir_gpu_process_memory_bytes", "GPU memory held by compute processes.", |gpu| bytes(gpu.process_memory_bytes)),
    ("weir_gpu_temperature_celsius", "The GPU's temperature.", |gpu| gpu.temperature_celsius.map(f64::from)),
    ("weir_gpu_power_watts", "The power that the board draws.", |gpu| Some(f64::from(gpu.power_milliwatts?) / 1000.0)),
    ("weir_gpu_throttled", "1 while heat or a hardware fault slows the GPU.", |gpu| gpu.throttled.map(f64::from)),
];

fn bytes(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}
