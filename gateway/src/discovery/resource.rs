//! The few fields of an InferenceService that the gateway reads. No other field can make it drop a service.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use weir_crds::{InferenceService, Queue, Target};
use weir_protocol::health::Reason;

use crate::catalog::listing::{Access, Settings};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = InferenceService)]
pub struct PartialService {
    metadata: ObjectMeta,
    spec: PartialSpec,
    status: Option<PartialStatus>,
}

/// Any value will do, so that nonsense in the status only goes unheeded.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PartialStatus {
    health: Value,
    reason: Value,
    observed_generation: Value,
    revisions: Value,
    pods: Value,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PartialSpec {
    gateway: Option<bool>,
    #[serde(default)]
    queue: Queue,
    scaling: Option<PartialScaling>,
    api_key_secret: Option<String>,
    access: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct PartialScaling {
    #[serde(default)]
    target: Target,
}

impl PartialStatus {
    fn has_starting_pod(&self) -> bool {
        self.pods.as_array().is_some_and(|pods| pods.iter().any(|pod| pod["reason"] == "Starting"))
    }

    fn is_stuck(&self) -> bool {
        !self.has_starting_pod() && (self.health == "Critical" || self.reason == "WaitingForNode")
    }
}

impl PartialService {
    /// `None` for a service that has opted out of the gateway.
    pub fn settings(&self) -> Option<Settings> {
        let spec = &self.spec;
        if spec.gateway == Some(false) {
            return None;
        }
        let access = match &spec.api_key_secret {
            Some(secret) => Access::Keyed { secret: Some(secret.clone()) },
            None if spec.access.as_deref().is_none_or(|access| access == "Open") => Access::Open,
            None => Access::Callers,
        };
        let scaling = spec.scaling.clone().unwrap_or_default();
        // The spec's slots are those of the next pod to start. The ones that run may have others.
        let settings = Settings::new(&spec.queue, &scaling.target, access, None);
        let is_stuck = self.status.as_ref().is_some_and(PartialStatus::is_stuck);
        Some(Settings { final_fault: self.final_fault(), is_stuck, uid: self.metadata.uid.clone(), ..settings })
    }

    fn final_fault(&self) -> Option<Reason> {
        let status = self.status.as_ref()?;
        // An edit may have mended it.
        if status.observed_generation.as_i64() != self.metadata.generation {
            return None;
        }
        // The fault may be that of one pod or its node.
        if status.has_starting_pod() {
            return None;
        }
        let reason = Reason::deserialize(&status.reason).ok()?;
        let is_hopeless = match reason {
            // The old pods are coming back.
            Reason::RolloutFailed => false,
            // The pods of an earlier spec can still start.
            Reason::InvalidSpec | Reason::NameTaken => status.revisions[0].is_null(),
            // So can those of the revision before, which stays listed until this one has served.
            reason => reason.is_final() && status.revisions[1].is_null(),
        };
        is_hopeless.then_some(reason)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kube::Resource;
    use serde_json::json;
    use weir_protocol::priority::Priority;

    use super::*;

    fn settings(spec: Value, status: Value) -> Option<Settings> {
        let object = json!({"metadata": {"name": "chat", "generation": 2}, "spec": spec, "status": status});
        serde_json::from_value::<PartialService>(object).unwrap().settings()
    }

    #[test]
    fn nonsense_in_the_status_or_the_rest_of_the_spec_is_not_read() {
        let spec = json!({
            "model": 7,
            "engine": {"kind": "unheard-of", "slots": 1},
            "scaling": {"mode": "Psychic", "target": {"timeToFirstToken": "5s"}},
            "queue": {"maxLength": 3, "maxWait": "1m", "maxPriority": "normal"},
            "apiKeySecret": "keys",
        });
        let settings = settings(spec, json!({"pods": [{"health": "Degraded"}], "readyReplicas": "many"})).unwrap();
        assert_eq!(settings.access, Access::Keyed { secret: Some("keys".into()) });
        assert_eq!(settings.slots, None);
        let queue = settings.queue;
        assert_eq!((queue.rules.max_queue, queue.rules.target), (3, Duration::from_secs(5)));
        assert_eq!((queue.max_wait, queue.max_priority), (Duration::from_secs(60), Priority::Normal));
    }

    #[test]
    fn only_a_final_fault_of_the_latest_spec_means_that_no_pod_can_come() {
        for (reason, generation, revisions, expected) in [
            (json!("ChecksumMismatch"), 2, json!([{}]), Some(Reason::ChecksumMismatch)),
            (json!("ChecksumMismatch"), 2, json!([{}, {}]), None),
            (json!("ChecksumMismatch"), 1, json!([{}]), None),
            (json!("InvalidSpec"), 2, Value::Null, Some(Reason::InvalidSpec)),
            (json!("InvalidSpec"), 2, json!([{}]), None),
            (json!("RolloutFailed"), 2, json!([{}]), None),
            (json!("NoGpu"), 2, json!([{}]), None),
            (json!(7), 2, json!("many"), None),
        ] {
            let status = json!({"reason": reason, "observedGeneration": generation, "revisions": revisions});
            assert_eq!(settings(json!({}), status).unwrap().final_fault, expected, "{reason}");
        }
        let pods = json!([{"reason": "GpuUnavailable"}, {"reason": "Starting"}]);
        let status = json!({"reason": "GpuUnavailable", "observedGeneration": 2, "pods": pods});
        assert_eq!(settings(json!({}), status).unwrap().final_fault, None);
    }

    #[test]
    fn a_service_is_served_and_open_unless_it_says_otherwise() {
        assert_eq!(settings(json!({}), Value::Null).unwrap().access, Access::Open);
        assert_eq!(settings(json!({"access": "Callers"}), Value::Null).unwrap().access, Access::Callers);
        assert!(settings(json!({"gateway": false}), Value::Null).is_none());
    }

    #[test]
    fn it_is_listed_at_the_path_of_the_whole_resource() {
        assert_eq!(PartialService::url_path(&(), Some("team")), InferenceService::url_path(&(), Some("team")));
    }

    #[test]
    fn a_service_is_stuck_while_it_has_a_fault_or_no_node_and_no_pod_is_starting() {
        for (health, reason, pod, expected) in [
            ("Critical", "NoGpu", "NoGpu", true),
            ("Warning", "WaitingForNode", "WaitingForNode", true),
            ("Critical", "NodeLost", "Starting", false),
            ("OK", "ScaledToZero", "", false),
        ] {
            let status = json!({"health": health, "reason": reason, "pods": [{"reason": pod}]});
            assert_eq!(settings(json!({}), status).unwrap().is_stuck, expected, "{reason}");
        }
    }
}
