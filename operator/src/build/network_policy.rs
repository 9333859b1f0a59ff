//! The NetworkPolicy.

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer};

use super::meta;
use crate::model::installation::PodOptions;
use crate::model::resource::Resource;

/// The installation's rules, for this service's pods.
pub fn network_policy(resource: &Resource, options: &PodOptions, has_groups: bool) -> Option<NetworkPolicy> {
    let mut spec = options.network_policy.clone()?;
    spec.pod_selector = Some(meta::all_pods(resource, has_groups));
    if has_groups {
        // An engine's ranks talk on ports of their own choosing.
        let own_pods = NetworkPolicyPeer { pod_selector: spec.pod_selector.clone(), ..NetworkPolicyPeer::default() };
        spec.ingress.get_or_insert_default().push(NetworkPolicyIngressRule { from: Some(vec![own_pods]), ports: None });
    }
    Some(NetworkPolicy { metadata: meta::metadata(resource), spec: Some(spec) })
}
