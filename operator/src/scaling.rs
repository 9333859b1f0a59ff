//! Puts a resource and its replicas in the policy's terms, and says what the count should be in each mode.

use std::time::Duration;

use weir_crds::{InferenceService, InferenceServiceSpec, InferenceServiceStatus, Mode};
use weir_protocol::report::Totals;
use weir_scaler::{Decision, Observation, Policy};

use crate::grade;
use crate::pods::Replica;

const MOST_REPLICAS: u32 = 10_000;

pub fn observation(resource: &InferenceService, replicas: &[Replica<'_>], flow: Totals, at: Duration) -> Observation {
    let serving = replicas.iter().filter(|replica| replica.is_serving()).count();
    Observation {
        at,
        serving: serving as u32,
        slots_per_replica: resource.spec.engine.slots(),
        queued: grade::total(grade::serving_reports(replicas), |report| report.queued),
        flow,
        complete: serving > 0 && grade::serving_reports(replicas).count() == serving,
        // The shortest, since a pod's ready time moves whenever its engine restarts.
        startup: replicas.iter().filter_map(|replica| replica.startup).min(),
    }
}

/// The policy runs in every mode: other autoscalers read its answer, and a change of mode finds its history whole.
pub fn policy(spec: &InferenceServiceSpec) -> Policy {
    let scaling = spec.scaling.as_ref();
    // An HPA applies its own maximum, and can say that it is held back only if it is asked for more.
    let maximum = scaling.filter(|scaling| scaling.mode == Mode::Auto).and_then(|scaling| scaling.max_replicas);
    Policy {
        min_replicas: scaling.map_or(1, |scaling| scaling.min_replicas),
        max_replicas: maximum.unwrap_or(MOST_REPLICAS),
        scale_down_delay: scaling.and_then(|scaling| scaling.scale_down_delay.as_ref()).map(weir_crds::Duration::get),
    }
}

pub fn in_mode(mode: Mode, spec: &InferenceServiceSpec, recommendation: Decision, current: u32) -> Decision {
    let writer = match mode {
        Mode::Auto => return recommendation,
        Mode::Hpa => ", which the HPA sets,",
        Mode::Manual => "",
    };
    let why = (spec.replicas != current).then(|| format!("spec.replicas{writer} is {}.", spec.replicas));
    Decision { replicas: spec.replicas, limit: None, why }
}

/// The count to write into `spec.replicas` on leaving `Auto`, where it has long meant nothing. An edit that changes
/// it too is taken at its word, unless a new HPA is about to overrule it.
pub fn handover(spec: &InferenceServiceSpec, written: &InferenceServiceStatus, current: u32) -> Option<u32> {
    let left_as_it_was = spec.mode() != Mode::Auto && written.ignored_replicas == Some(spec.replicas.cast_signed());
    let to_hpa = spec.mode() == Mode::Hpa && written.ignored_replicas.is_some();
    ((left_as_it_was || to_hpa) && current > spec.replicas).then_some(current)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::resource;

    #[test]
    fn leaving_auto_keeps_the_count_unless_the_same_edit_sets_one() {
        let kept = |fields: &str, ignored_replicas, current| {
            let spec = resource(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, {fields}}}")).spec;
            handover(&spec, &InferenceServiceStatus { ignored_replicas, ..Default::default() }, current)
        };
        assert_eq!(kept("replicas: 1", Some(1), 4), Some(4));
        assert_eq!(kept("scaling: {mode: HPA, maxReplicas: 9}", Some(1), 4), Some(4));
        assert_eq!(kept("scaling: {mode: HPA, maxReplicas: 9}", Some(2), 4), Some(4));
        assert_eq!(kept("replicas: 2", Some(1), 4), None);
        assert_eq!(kept("replicas: 5", Some(5), 4), None);
        assert_eq!(kept("replicas: 1", None, 4), None);
        assert_eq!(kept("scaling: {maxReplicas: 9}", Some(1), 4), None);
    }
}
