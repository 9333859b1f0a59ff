//! A pod's level, from what its sidecar knows.

use weir_protocol::adapters::AdapterReport;
use weir_protocol::health::{Level, Reason, Thresholds, Verdict};
use weir_protocol::resources::Resources;

use crate::proxy::engine::state::EngineState;
use crate::proxy::slots::ledger::Load;

const MEMORY_WARNING_RATIO: f64 = 0.95;
const KEYS_MISSING: &str = "The Secret that apiKeySecret names is missing or holds no key, so every request is \
                            refused. Create it in this namespace, or correct its name.";

pub struct Facts<'a> {
    pub engine: EngineState,
    pub draining: bool,
    /// A key is needed, and there is none.
    pub keys_missing: bool,
    pub load: &'a Load,
    pub resources: Option<&'a Resources>,
    pub kv_cache_usage: Option<f64>,
    pub failed_adapter: Option<&'a AdapterReport>,
}

/// The pod's verdict. Among equals a fault comes before load, as it may be the load's cause.
pub fn grade(facts: &Facts<'_>, thresholds: Thresholds) -> Verdict {
    let load = thresholds.grade(facts.load.peak_in_flight, facts.load.usable_slots);
    match worst_finding(facts) {
        Some(finding) => finding.or_worse(load),
        None => load,
    }
}

fn worst_finding(facts: &Facts<'_>) -> Option<Verdict> {
    let critical = |reason, message: &str| Some(Verdict::new(Level::Critical, reason, message));
    let warning = |reason, message: &str| Some(Verdict::new(Level::Warning, reason, message));
    let gpus = facts.resources.map_or(&[][..], |resources| &resources.gpus);
    let memory = facts.resources.and_then(Resources::memory_utilization);
    let is_starting = facts.engine == EngineState::Starting;
    let outcomes = facts.load.outcomes;
    let failing = || format!("The engine has failed {} of its last {} requests.", outcomes.failed, outcomes.total());

    if matches!(facts.engine, EngineState::Failing | EngineState::Down) && !facts.draining {
        critical(Reason::EngineDown, "The engine has stopped answering. See its log.")
    } else if facts.engine == EngineState::Stalled {
        critical(Reason::EngineStalled, "The engine has stopped making tokens.")
    } else if facts.keys_missing {
        critical(Reason::SecretNotFound, KEYS_MISSING)
    } else if gpus.iter().any(|gpu| gpu.lost) {
        critical(Reason::GpuLost, "A GPU is lost or needs a reset.")
    } else if outcomes.level() == Level::Critical && !is_starting {
        critical(Reason::EngineFailing, &failing())
    } else if facts.load.refusing {
        critical(Reason::RefusingRequests, "The queue is turning requests away.")
    } else if outcomes.level() == Level::Warning && !is_starting {
        warning(Reason::EngineFailing, &failing())
    } else if facts.load.silent {
        warning(Reason::EngineSilent, "The engine has requests, and has shown no progress for some seconds.")
    } else if gpus.iter().any(|gpu| gpu.throttled == Some(true)) {
        warning(Reason::GpuThrottled, "A GPU is slowed by heat or a hardware fault.")
    } else if memory.is_some_and(|ratio| ratio > MEMORY_WARNING_RATIO) {
        warning(Reason::MemoryPressure, "The engine's memory is above 95% of its limit.")
    } else if is_starting {
        // This comes after the hardware, since the engine of a group's worker never answers.
        warning(Reason::Starting, "The engine is starting.")
    } else if let Some(AdapterReport { name, message, .. }) = facts.failed_adapter {
        warning(Reason::AdapterFailed, &format!("Cannot load the adapter {name}. {message}"))
    } else if facts.load.lacks_room && facts.load.flex == 0 && facts.load.running < facts.load.slots {
        warning(Reason::KvCachePressure, "Requests wait although slots are free: the engine has no room for more.")
    } else if facts.load.flex == 0 && facts.kv_cache_usage.is_some_and(|ratio| ratio > MEMORY_WARNING_RATIO) {
        warning(Reason::KvCachePressure, "The KV cache is more than 95% full.")
    } else if facts.draining {
        Some(Verdict::new(Level::Ok, Reason::Draining, "Finishing its requests before it goes."))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use weir_protocol::resources::Gpu;

    use super::*;

    fn graded(engine: EngineState, in_flight: u32, resources: &Resources) -> (Level, Reason) {
        let load = Load { slots: 1, usable_slots: 1, peak_in_flight: in_flight, ..Load::default() };
        let verdict = grade(&facts(engine, &load, resources), Thresholds::DEFAULT);
        (verdict.level, verdict.reason)
    }

    fn facts<'a>(engine: EngineState, load: &'a Load, resources: &'a Resources) -> Facts<'a> {
        Facts {
            engine,
            draining: false,
            keys_missing: false,
            load,
            resources: Some(resources),
            kv_cache_usage: None,
            failed_adapter: None,
        }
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
    fn missing_keys_rank_just_after_an_engine_that_is_down_or_stalled() {
        let load = Load { slots: 1, usable_slots: 1, refusing: true, ..Load::default() };
        let lost = with_gpu(Gpu { lost: true, ..Gpu::default() });
        let reasons = [EngineState::Down, EngineState::Stalled, EngineState::Up].map(|engine| {
            grade(&Facts { keys_missing: true, ..facts(engine, &load, &lost) }, Thresholds::DEFAULT).reason
        });
        assert_eq!(reasons, [Reason::EngineDown, Reason::EngineStalled, Reason::SecretNotFound]);
    }

    #[test]
    fn full_gpu_memory_grades_nothing_but_full_host_memory_warns() {
        let reserved = with_gpu(Gpu { memory_used_bytes: Some(80), memory_free_bytes: Some(0), ..Gpu::default() });
        assert_eq!(graded(EngineState::Up, 1, &reserved), (Level::Ok, Reason::Serving));
        let tight = Resources { memory_bytes: Some(96), memory_limit_bytes: Some(100), ..Resources::default() };
        assert_eq!(graded(EngineState::Up, 1, &tight), (Level::Warning, Reason::MemoryPressure));
    }
}
