//! Puts a resource and its replicas in the policy's terms, and says what the count should be in each mode.

use std::time::Duration;

use weir_crds::{InferenceServiceSpec, InferenceServiceStatus, Mode};
use weir_protocol::report::{LoadReport, Totals};
use weir_scaler::{Decision, Observation, Policy, Target};

use crate::grade::{serving_reports, total};
use crate::pods::Replica;
use crate::queues::Queues;

const MOST_REPLICAS: u32 = 10_000;

/// It has no `startup`.
pub fn observation(
    spec: &InferenceServiceSpec,
    replicas: &[Replica<'_>],
    queues: Queues,
    flow: Totals,
    at: Duration,
) -> Observation {
    let serving = replicas.iter().filter(|replica| replica.is_serving()).count();
    Observation {
        at,
        serving: serving as u32,
        slots_per_replica: spec.engine.slots(),
        running: total(serving_reports(replicas), |report| report.running),
        queued: total(serving_reports(replicas), |report| report.queued).saturating_add(queues.queued),
        flow,
        complete: !queues.stale && serving_reports(replicas).count() == serving,
        knocking: queues.unverified > 0,
        startup: None,
    }
}

/// The policy runs in every mode: other autoscalers read its answer, and a change of mode finds its history whole.
pub fn policy(spec: &InferenceServiceSpec, has_gateway: bool) -> Policy {
    let (scaling, target) = (spec.scaling.as_ref(), spec.target());
    // An HPA applies its own maximum, and can say that it is held back only if it is asked for more.
    let maximum = scaling.filter(|scaling| scaling.mode == Mode::Auto).and_then(|scaling| scaling.max_replicas);
    Policy {
        // Nothing but a gateway could wake it.
        min_replicas: scaling.map_or(1, |scaling| scaling.min_replicas).max((!has_gateway).into()),
        max_replicas: maximum.unwrap_or(MOST_REPLICAS),
        target: Target { first_token: target.time_to_first_token.get(), attainment: target.attainment_percent / 100.0 },
        scale_down_delay: scaling.and_then(|scaling| scaling.scale_down_delay.as_ref()).map(weir_crds::Duration::get),
        idle_timeout: scaling.map_or(Duration::MAX, |scaling| scaling.idle_timeout.get()),
        headroom: None,
    }
}

/// The serving pods that should go for `count` to remain. Kubernetes removes unready ones first by itself.
pub fn least_busy<'a>(replicas: &'a [Replica<'_>], count: u32) -> Vec<&'a str> {
    let mut serving: Vec<_> = replicas.iter().filter(|replica| replica.is_serving()).collect();
    serving.sort_by_key(|replica| replica.report.map_or(u32::MAX, LoadReport::in_flight));
    serving.truncate(serving.len().saturating_sub(count as usize));
    serving.into_iter().map(|replica| replica.name.as_str()).collect()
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
