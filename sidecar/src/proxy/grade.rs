//! A pod's level, from what its sidecar knows.

use weir_protocol::health::{Level, Reason, Thresholds, Verdict};
use weir_protocol::resources::Resources;

use super::engine::EngineState;
use super::ledger::Load;

const MEMORY_WARNING_RATIO: f64 = 0.95;

pub struct Facts<'a> {
    pub engine: EngineState,
    pub draining: bool,
    pub load: &'a Load,
    pub resources: Option<&'a Resources>,
    pub kv_cache_usage: Option<f64>,
}

/// The worst finding. Among equals a fault comes before load, as it may be the load's cause.
pub fn grade(facts: &Facts<'_>, thresholds: Thresholds) -> Verdict {
    let gpus = facts.resources.map_or(&[][..], |resources| &resources.gpus);
    let memory = facts.resources.and_then(Resources::memory_utilization);
    let findings = [
        (
            matches!(facts.engine, EngineState::Failing | EngineState::Down) && !facts.draining,
            (Level::Critical, Reason::EngineDown, "The engine has stopped answering. See its log."),
        ),
        (
            facts.engine == EngineState::Stalled,
            (Level::Critical, Reason::EngineStalled, "The engine has stopped making tokens."),
        ),
        (gpus.iter().any(|gpu| gpu.lost), (Level::Critical, Reason::GpuLost, "A GPU is lost or needs a reset.")),
        (facts.load.refusing, (Level::Critical, Reason::RefusingRequests, "The queue is turning requests away.")),
        (facts.engine == EngineState::Starting, (Level::Warning, Reason::Starting, "The engine is starting.")),
        (
            gpus.iter().any(|gpu| gpu.throttled == Some(true)),
            (Level::Warning, Reason::GpuThrottled, "A GPU is slowed by heat or a hardware fault."),
        ),
        (
            memory.is_some_and(|ratio| ratio > MEMORY_WARNING_RATIO),
            (Level::Warning, Reason::MemoryPressure, "The engine's memory is above 95% of its limit."),
        ),
        (
            facts.kv_cache_usage.is_some_and(|ratio| ratio > MEMORY_WARNING_RATIO),
            (Level::Warning, Reason::KvCachePressure, "The KV cache is more than 95% full."),
        ),
        (facts.draining, (Level::Ok, Reason::Draining, "Finishing its requests before it goes.")),
    ];
    let load = thresholds.grade(facts.load.peak_in_flight, facts.load.slots);
    let found = findings.into_iter().find(|&(applies, _)| applies);
    match found {
        Some((_, (level, reason, message))) => Verdict::new(level, reason, message).or_worse(load),
        None => load,
    }
}

#[cfg(test)]
mod tests {
    use weir_protocol::resources::Gpu;

    use super::*;

    fn graded(engine: EngineState, in_flight: u32, resources: &Resources) -> (Level, Reason) {
        let load = Load { slots: 1, peak_in_flight: in_flight, ..Load::default() };
        let verdict = grade(
            &Facts { engine, draining: false, load: &load, resources: Some(resources), kv_cache_usage: None },
            Thresholds::DEFAULT,
        );
        (verdict.level, verdict.reason)
    }

    fn with_gpu(gpu: Gpu) -> Resources {
        Resources { gpus: vec![gpu], ..Resources::default() }
    }

    #[test]
    fn the_worst_finding_wins_and_a_fault_wins_a_tie() {
        let hot = with_gpu(Gpu { throttled: Some(true), ..Gpu::default() });
        assert_eq!(graded(EngineState::Up, 2, &hot), (Level::Warning, Reason::GpuThrottled));
        assert_eq!(graded(EngineState::Up, 7, &hot), (Level::Critical, Reason::Overloaded));
        assert_eq!(graded(EngineState::Down, 7, &hot), (Level::Critical, Reason::EngineDown));
        let lost = with_gpu(Gpu { lost: true, ..Gpu::default() });
        assert_eq!(graded(EngineState::Starting, 0, &lost), (Level::Critical, Reason::GpuLost));
    }

    #[test]
    fn full_gpu_memory_grades_nothing_but_full_host_memory_warns() {
        let reserved = with_gpu(Gpu { memory_used_bytes: Some(80), memory_free_bytes: Some(0), ..Gpu::default() });
        assert_eq!(graded(EngineState::Up, 1, &reserved), (Level::Ok, Reason::Serving));
        let tight = Resources { memory_bytes: Some(96), memory_limit_bytes: Some(100), ..Resources::default() };
        assert_eq!(graded(EngineState::Up, 1, &tight), (Level::Warning, Reason::MemoryPressure));
    }
}
