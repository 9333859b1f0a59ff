//! The NetworkPolicy.

use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};

use super::meta;
use crate::model::installation::PodOptions;
use crate::model::resource::Resource;

/// The installation's rules, for this service's pods.
pub fn network_policy(resource: &Resource, options: &PodOptions) -> Option<NetworkPolicy> {
    let rules = options.network_policy.clone()?;
    let spec = NetworkPolicySpec { pod_selector: meta::label_selector(resource).into(), ..rules };
    Some(NetworkPolicy { metadata: meta::metadata(resource), spec: Some(spec) })
}
