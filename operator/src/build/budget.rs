//! The PodDisruptionBudget.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::meta;
use crate::model::plan::Budget;
use crate::model::resource::Resource;

const MORE_THAN_ANY_SERVICE_HAS: i32 = 1_000_000;

/// An unready pod may go at any time.
pub fn budget(resource: &Resource, budget: Budget, has_groups: bool) -> PodDisruptionBudget {
    let (max_unavailable, min_available) = match budget {
        Budget::OneAtATime => (Some(IntOrString::Int(1)), None),
        Budget::Keep(pods) => (None, Some(IntOrString::Int(pods.cast_signed()))),
        // Kubernetes takes only a count for pods that no Deployment owns.
        Budget::KeepAll => (None, Some(IntOrString::Int(MORE_THAN_ANY_SERVICE_HAS))),
    };
    let spec = PodDisruptionBudgetSpec {
        max_unavailable,
        min_available,
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        selector: Some(meta::all_pods(resource, has_groups)),
    };
    PodDisruptionBudget { metadata: meta::metadata(resource), spec: Some(spec), status: None }
}
