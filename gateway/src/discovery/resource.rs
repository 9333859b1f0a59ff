//! The few fields of an InferenceService that the gateway reads. No other field can make it drop a service.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;
use weir_crds::{InferenceService, Queue, Target};
use weir_protocol::health::Reason;
use weir_scaler::route::Split;

use crate::catalog::listing::{Access, Adapter, RevisionId, Rollout, Settings};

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
    trial: Value,
    adapters: Value,
    ready_replicas: Value,
    desired_replicas: Value,
    pods: Value,
    conditions: Value,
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
    adapters: Option<Vec<PartialAdapter>>,
}

#[derive(Clone, Debug, Deserialize)]
struct PartialAdapter {
    name: String,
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

    fn is_held_back(&self) -> bool {
        let mut conditions = self.conditions.as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "ScalingLimited" && condition["status"] == "True")
    }

    fn rollout(&self) -> Option<Rollout> {
        let (name, split) = match self.trial["canaryPercent"].as_u64() {
            _ if self.revisions[0]["state"] == "RolledBack" => {
                (&self.revisions[0]["name"], self.split_after_rollback())
            }
            Some(percent) => (&self.trial["revision"], Split::Percent(percent.min(100) as u32)),
            None => (&self.trial["revision"], Split::BySlots),
        };
        let old = &self.revisions[1];
        let awaits_old_side =
            old["readyReplicas"] == 0 && old["replicas"] != 0 && old["reason"].is_null() && self.has_starting_pod();
        Some(Rollout { revision: RevisionId::parse(name.as_str()?)?, split, awaits_old_side })
    }

    /// While few old pods are back, those that fail some requests are better than none. Those that hang are not.
    fn split_after_rollback(&self) -> Split {
        let count = |figure: &Value| figure.as_u64().unwrap_or(0);
        let is_short =
            count(&self.revisions[1]["readyReplicas"]) < count(&self.desired_replicas).saturating_mul(3).div_ceil(4);
        if is_short && self.revisions[0]["reason"] != "EngineStalled" { Split::BySlots } else { Split::RolledBack }
    }

    fn has_failed_everywhere(&self, adapter: &str) -> bool {
        let mut adapters = self.adapters.as_array().into_iter().flatten();
        adapters
            .any(|it| it["name"] == adapter && it["state"] == "Failed" && it["failedReplicas"] == self.ready_replicas)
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
        let adapter = |PartialAdapter { name }: &PartialAdapter| Adapter {
            name: name.clone(),
            has_failed: self.current_status().is_some_and(|status| status.has_failed_everywhere(name)),
        };
        Some(Settings {
            final_fault: self.final_fault(),
            is_stuck,
            is_held_back: self.status.as_ref().is_some_and(PartialStatus::is_held_back),
            uid: self.metadata.uid.clone(),
            rollout: self.status.as_ref().and_then(PartialStatus::rollout),
            adapters: spec.adapters.as_ref().map(|all| all.iter().map(adapter).collect()),
            ..settings
        })
    }

    /// An edit may have mended the faults that an earlier status tells of.
    fn current_status(&self) -> Option<&PartialStatus> {
        self.status.as_ref().filter(|status| status.observed_generation.as_i64() == self.metadata.generation)
    }

    fn final_fault(&self) -> Option<Reason> {
        let status = self.current_status()?;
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
    fn status_says_how_requests_are_split_and_which_adapters_are_not_worth_a_wait() {
        let late_rollback = |reason| json!({"desiredReplicas": 10, "revisions": [{"name": "ab", "state": "RolledBack", "reason": reason}, {"readyReplicas": 1}]});
        for (status, expected) in [
            (json!({"revisions": [{"name": "ab", "state": "Serving"}]}), None),
            (json!({"trial": {"revision": "ab-1234"}}), Some(Split::BySlots)),
            (json!({"trial": {"revision": "ab", "canaryPercent": 20}}), Some(Split::Percent(20))),
            (json!({"revisions": [{"name": "ab", "state": "RolledBack"}]}), Some(Split::RolledBack)),
            (late_rollback("RequestsFailing"), Some(Split::BySlots)),
            (late_rollback("EngineStalled"), Some(Split::RolledBack)),
        ] {
            let expected = expected.map(|split| Rollout {
                revision: RevisionId::parse("ab").unwrap(),
                split,
                awaits_old_side: false,
            });
            assert_eq!(settings(json!({}), status).unwrap().rollout, expected);
        }
        for (replicas, expected) in [(1, true), (0, false)] {
            let revisions = json!([{}, {"replicas": replicas, "readyReplicas": 0}]);
            let status = json!({"trial": {"revision": "ab"}, "revisions": revisions, "pods": [{"reason": "Starting"}]});
            assert_eq!(settings(json!({}), status).unwrap().rollout.unwrap().awaits_old_side, expected);
        }
        for (generation, ready, expected) in [(2, 1, true), (2, 2, false), (1, 1, false)] {
            let adapters = json!([{"name": "a", "state": "Failed", "failedReplicas": 1}]);
            let status = json!({"observedGeneration": generation, "readyReplicas": ready, "adapters": adapters});
            let settings = settings(json!({"adapters": [{"name": "a"}]}), status).unwrap();
            assert_eq!(settings.adapters.unwrap()[0].has_failed, expected);
        }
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
