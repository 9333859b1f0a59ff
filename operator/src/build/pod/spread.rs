//! Where a service's pods go, in relation to each other.

use k8s_openapi::api::core::v1::{
    Affinity, PodAffinity, PodAffinityTerm, PodAntiAffinity, TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use weir_crds::Pod;

/// Makes the `replicas` prefer different nodes and zones, unless the spec has its own idea of that.
pub fn add_default(pod: &mut Pod, replicas: LabelSelector) {
    let affinity = pod.affinity.as_ref();
    let has_own_affinity = affinity.is_some_and(|it| it.pod_affinity.is_some() || it.pod_anti_affinity.is_some());
    if has_own_affinity || pod.topology_spread_constraints.is_some() {
        return;
    }
    pod.topology_spread_constraints = Some(vec![over_nodes(replicas.clone())]);
    pod.affinity.get_or_insert_default().pod_anti_affinity = Some(over_zones(replicas));
}

/// Turns the default for a worker around: it belongs in the zone of its `group`, as their traffic is heavy.
pub fn gather(affinity: &mut Affinity, replicas: LabelSelector, group: LabelSelector) {
    if affinity.pod_anti_affinity.take_if(|apart| *apart == over_zones(replicas)).is_some() {
        affinity.pod_affinity = Some(PodAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(vec![in_zone_of(group)]),
            required_during_scheduling_ignored_during_execution: None,
        });
    }
}

fn over_nodes(replicas: LabelSelector) -> TopologySpreadConstraint {
    TopologySpreadConstraint {
        topology_key: "kubernetes.io/hostname".into(),
        max_skew: 1,
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector: Some(replicas),
        // Counting only one revision keeps a rollout from leaving the new pods on one node.
        match_label_keys: Some(vec!["pod-template-hash".into()]),
        ..TopologySpreadConstraint::default()
    }
}

/// An anti-affinity, because a constraint on zones would stop all spreading over nodes that have no zone.
fn over_zones(replicas: LabelSelector) -> PodAntiAffinity {
    PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(vec![in_zone_of(replicas)]),
        required_during_scheduling_ignored_during_execution: None,
    }
}

fn in_zone_of(pods: LabelSelector) -> WeightedPodAffinityTerm {
    let term = PodAffinityTerm {
        topology_key: "topology.kubernetes.io/zone".into(),
        label_selector: Some(pods),
        ..PodAffinityTerm::default()
    };
    WeightedPodAffinityTerm { pod_affinity_term: term, weight: 100 }
}
