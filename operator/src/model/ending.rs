//! Pods that their node has ended. They stay in the phase `Failed`, and are no replicas.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::faults::condition;
use super::model_size::DISK;

/// For this long, an ending is taken for the reason that a replica is missing.
const RELEVANT_FOR: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub at: Timestamp,
    pub cause: Failure,
}

impl Ending {
    pub fn of(pod: &Pod) -> Option<Self> {
        let status = pod.status.as_ref().filter(|status| status.phase.as_deref() == Some("Failed"))?;
        let name = pod.metadata.name.as_ref()?;
        let node = pod.spec.as_ref()?.node_name.as_ref()?;
        let cause = match status.reason.as_deref()? {
            "Evicted" => {
                let words = status.message.as_deref().unwrap_or_default();
                Failure::new(Reason::Evicted, format!("Node {node} evicted pod {name}. Kubernetes says: {words}"))
            }
            "Terminated" | "NodeShutdown" => {
                Failure::new(Reason::NodeLost, format!("Node {node} was shut down, and pod {name} with it."))
            }
            _ => return None,
        };
        let ended = condition(pod, "DisruptionTarget").or(condition(pod, "Ready"))?;
        Some(Self { at: ended.last_transition_time.as_ref()?.0, cause })
    }

    pub fn was_for_disk(&self, time: Timestamp) -> bool {
        self.recent_cause(time).is_some_and(|cause| cause.reason == Reason::Evicted && cause.message.contains(DISK))
    }

    pub fn recent_cause(&self, time: Timestamp) -> Option<&Failure> {
        (time.duration_since(self.at) < RELEVANT_FOR).then_some(&self.cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_eviction_and_a_shutdown_are_told_by_their_cause_for_ten_minutes() {
        let cause = |status: &str, time: &str| {
            let ended = "{type: DisruptionTarget, status: 'True', lastTransitionTime: '2030-01-01T00:00:00Z'}";
            let pod = format!(
                "{{metadata: {{name: p}}, spec: {{containers: [], nodeName: n}}, status: {{{status}, conditions: [{ended}]}}}}"
            );
            let ending = Ending::of(&serde_yaml::from_str(&pod).unwrap())?;
            ending.recent_cause(format!("2030-01-01T{time}Z").parse().unwrap()).map(Failure::to_string)
        };
        let evicted = "phase: Failed, reason: Evicted, message: 'The node was low on resource: ephemeral-storage.'";
        assert_eq!(
            cause(evicted, "00:09:00").unwrap(),
            "Evicted: Node n evicted pod p. Kubernetes says: The node was low on resource: ephemeral-storage."
        );
        assert_eq!(
            cause("phase: Failed, reason: Terminated", "00:00:00").unwrap(),
            "NodeLost: Node n was shut down, and pod p with it."
        );
        assert_eq!([cause(evicted, "00:10:00"), cause("phase: Failed", "00:00:00")], [None, None]);
    }
}
