//! Puts a spec and its replicas in the policy's terms, and says what the count should be in each mode.

use std::time::Duration;

use weir_crds::{InferenceServiceSpec, InferenceServiceStatus, Mode};
use weir_protocol::report::LoadReport;
use weir_scaler::{Decision, Observation, Policy, Target};

use super::queues::Queues;
use crate::model::plan::DeletionCost;
use crate::model::replica::{Replica, ReplicaState, total};

const MOST_REPLICAS: u32 = 10_000;

/// The load at this moment. `is_rejected` if no pod can be created.
pub fn observation(replicas: &[Replica<'_>], queues: Queues, is_rejected: bool) -> Observation {
    let ready = || replicas.iter().filter(|replica| replica.is_ready());
    let reports = || ready().filter_map(|replica| replica.report);
    let has_failed = is_rejected || replicas.iter().any(|replica| replica.fault().is_some());
    let has_hope = replicas.iter().any(|replica| replica.is_ready() || replica.state == ReplicaState::Starting);
    Observation {
        serving: ready().count() as u32,
        running: total(reports(), |report| report.running),
        queued: total(reports(), |report| report.queued).saturating_add(queues.queued),
        flex: total(reports(), |report| report.flex).saturating_add(queues.flex),
        complete: !queues.stale && reports().count() == ready().count(),
        has_unverified_requests: queues.unverified > 0,
        is_stuck: has_failed && !has_hope,
        ..Observation::default()
    }
}

/// The slots of a pod with this fingerprint: the mean of what their sidecars report, or else as its template has them.
pub fn slots_of(replicas: &[Replica<'_>], fingerprint: &str) -> Option<u32> {
    let pods = || replicas.iter().filter(|replica| replica.pod.revision.fingerprint == fingerprint);
    let reports = || pods().filter_map(|replica| replica.report);
    let count = reports().count() as u32;
    let reported = (count > 0).then(|| total(reports(), |report| report.slots).div_ceil(count));
    reported.or_else(|| pods().find_map(|replica| replica.pod.revision.slots))
}

/// The policy runs in every mode: other autoscalers read its answer, and a change of mode finds its history whole.
pub fn policy(spec: &InferenceServiceSpec, has_gateway: bool, scheduled: u32) -> Policy {
    let scaling = spec.scaling.as_ref();
    let target = spec.target();
    // An HPA applies its own maximum, and can say that it is held back only if it is asked for more.
    let maximum = scaling.filter(|scaling| scaling.mode == Mode::Auto).and_then(|scaling| scaling.max_replicas);
    // Nothing but a gateway could wake it.
    let fewest = if has_gateway { 0 } else { 1 };
    Policy {
        min_replicas: scaling.map_or(1, |scaling| scaling.min_replicas).max(fewest).max(scheduled),
        max_replicas: maximum.unwrap_or(MOST_REPLICAS),
        target: Target { first_token: target.time_to_first_token.get(), attainment: target.attainment_percent / 100.0 },
        scale_down_delay: scaling.and_then(|scaling| scaling.scale_down_delay.as_ref()).map(weir_crds::Duration::get),
        idle_timeout: scaling.map_or(Duration::MAX, |scaling| scaling.idle_timeout.get()),
        headroom: None,
    }
}

pub fn in_mode(mode: Mode, spec: &InferenceServiceSpec, recommendation: Decision, current: u32) -> Decision {
    let writer = match mode {
        Mode::Auto => return recommendation,
        Mode::Hpa => ", which the HPA sets,",
        Mode::Manual => "",
    };
    let why = (spec.replicas != current).then(|| format!("spec.replicas{writer} is {}.", spec.replicas));
    Decision { replicas: spec.replicas, limit: None, why, ..recommendation }
}

/// The changes that make pods on leaving nodes go first, and then the least busy, when `count` remain. Kubernetes removes
/// unready ones before them.
pub fn deletion_costs(replicas: &[Replica<'_>], count: u32) -> Vec<DeletionCost> {
    let mut going: Vec<_> = replicas.iter().filter(|replica| replica.is_ready()).collect();
    going.sort_by_key(|replica| (replica.departure.is_none(), replica.report.map_or(u32::MAX, LoadReport::in_flight)));
    going.truncate(going.len().saturating_sub(count as usize));
    let mut changes = Vec::new();
    for pod in replicas.iter().filter(|replica| !replica.is_draining()).map(|replica| replica.pod) {
        let is_lowest = going.iter().any(|replica| replica.pod.name == pod.name);
        if is_lowest != pod.has_lowest_deletion_cost {
            changes.push(DeletionCost { pod: pod.name.clone(), is_lowest });
        }
    }
    changes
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
    use crate::testing::spec;

    #[test]
    fn leaving_auto_keeps_the_count_unless_the_same_edit_sets_one() {
        let kept = |fields: &str, ignored_replicas, current| {
            let spec = spec(&format!("{{model: {{source: 'hf://o/r/m.gguf'}}, {fields}}}"));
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
