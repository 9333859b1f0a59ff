use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::Mode;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_scaler::Limit;

use super::Findings;

fn condition(
    kind: &str,
    (holds, reason, message): (bool, &str, &str),
    generation: Option<i64>,
    now: &Time,
) -> Condition {
    Condition {
        type_: kind.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: message.into(),
        observed_generation: generation,
        last_transition_time: now.clone(),
    }
}

/// Ready: a request would be taken. Healthy: the level is OK.
pub fn health(verdict: &Verdict, serving: bool, generation: Option<i64>, now: &Time) -> [Condition; 2] {
    let (reason, serving_reason) = (verdict.reason.to_string(), Reason::Serving.to_string());
    let ready = if serving {
        (true, &*serving_reason, "A replica takes requests.")
    } else {
        (false, &*reason, &*verdict.message)
    };
    let healthy = (verdict.level == Level::Ok, &*reason, &*verdict.message);
    [condition("Ready", ready, generation, now), condition("Healthy", healthy, generation, now)]
}

pub fn scaling(findings: &Findings<'_>, now: &Time) -> [Condition; 2] {
    let active = match (findings.resource.spec.mode(), findings.limit) {
        (Mode::Manual, _) => (false, "Manual", "The count is spec.replicas."),
        (Mode::Auto, Some(Limit::StaleData)) => (
            false,
            "StaleData",
            "No replica is removed until the ready ones report their load. spec.replicas is ignored.",
        ),
        (Mode::Auto, _) => {
            (true, "Auto", "The count follows queue depth and tokens per second. spec.replicas is ignored.")
        }
    };
    let limited = if findings.limit == Some(Limit::Maximum) {
        (true, "MaxReplicas", "The load needs more replicas than scaling.maxReplicas allows.")
    } else {
        (false, "WithinLimits", "No limit holds the count back.")
    };
    let generation = findings.resource.metadata.generation;
    [condition("ScalingActive", active, generation, now), condition("ScalingLimited", limited, generation, now)]
}

/// A condition's time is that of its last change between true and false.
pub fn keep_transition_times(conditions: &mut [Condition], previous: &[Condition]) {
    for condition in conditions {
        if let Some(same) = previous.iter().find(|old| old.type_ == condition.type_ && old.status == condition.status) {
            condition.last_transition_time = same.last_transition_time.clone();
        }
    }
}
