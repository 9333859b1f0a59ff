//! The nodes that pods cannot stay on.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Node, PodSpec, Toleration};

/// They keep new pods off a node that is cordoned or lost.
const CORDON_TAINTS: [&str; 3] =
    ["node.kubernetes.io/unschedulable", "node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"];
/// Node autoscalers taint a node that they are about to empty, and may not cordon it.
const REMOVAL_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    /// Its pods still run, and are about to be evicted.
    Leaving,
    /// It is not ready, or no longer exists.
    Lost,
}

/// By the node's name. A sound node has no entry.
pub type Departures = BTreeMap<String, Departure>;

impl Departure {
    pub fn of(node: &Node) -> Option<Self> {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        if conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True") {
            return Some(Self::Lost);
        }
        let spec = node.spec.as_ref()?;
        let is_marked = spec.taints.iter().flatten().any(|taint| REMOVAL_TAINTS.contains(&taint.key.as_str()));
        (is_marked || spec.unschedulable == Some(true)).then_some(Self::Leaving)
    }
}

/// Whether the scheduler may put such a pod on a node that is going. Its successor could then land where it is.
pub fn tolerates_cordon(pod: &PodSpec) -> bool {
    pod.tolerations.iter().flatten().any(|Toleration { key, effect, .. }| {
        let key = key.as_deref().unwrap_or_default();
        (key.is_empty() || CORDON_TAINTS.contains(&key) || REMOVAL_TAINTS.contains(&key))
            && matches!(effect.as_deref(), None | Some("" | "NoSchedule"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cordon_or_an_autoscalers_taint_is_leaving_and_silence_is_lost() {
        for (spec, ready, expected) in [
            ("taints: [{key: nvidia.com/gpu, effect: NoSchedule}]", "True", None),
            ("taints: [{key: DeletionCandidateOfClusterAutoscaler, effect: PreferNoSchedule}]", "True", None),
            ("unschedulable: true", "True", Some(Departure::Leaving)),
            ("taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]", "True", Some(Departure::Leaving)),
            ("taints: [{key: ToBeDeletedByClusterAutoscaler, effect: NoSchedule}]", "True", Some(Departure::Leaving)),
            ("unschedulable: true", "Unknown", Some(Departure::Lost)),
            ("", "False", Some(Departure::Lost)),
        ] {
            let node = format!("{{spec: {{{spec}}}, status: {{conditions: [{{type: Ready, status: '{ready}'}}]}}}}");
            assert_eq!(Departure::of(&serde_yaml::from_str(&node).unwrap()), expected, "{node}");
        }
    }

    #[test]
    fn only_a_toleration_that_covers_the_cordon_counts() {
        for (toleration, expected) in [
            ("operator: Exists", true),
            ("key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule", true),
            ("key: node.kubernetes.io/unreachable, operator: Exists", true),
            ("key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute", false),
            ("key: nvidia.com/gpu, operator: Exists", false),
        ] {
            let pod = serde_yaml::from_str(&format!("{{containers: [], tolerations: [{{{toleration}}}]}}")).unwrap();
            assert_eq!(tolerates_cordon(&pod), expected, "{toleration}");
        }
    }
}
