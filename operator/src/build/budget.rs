//! The PodDisruptionBudget.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::meta;
use crate::model::plan::Budget;
use crate::model::resource::Resource;

/// An unready pod may go at any time.
pub fn budget(resource: &Resource, budget: Budget) -> PodDisruptionBudget {
    let (max_unavailable, min_available) = match budget {
        Budget::OneAtATime => (Some(IntOrString::Int(1)), None),
        Budget::Keep(pods) => (None, Some(IntOrString::Int(pods.cast_signed()))),
    };
    let spec = PodDisruptionBudgetSpec {
        max_unavailable,
        min_available,
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        selector: Some(meta::label_selector(resource)),
    };
    PodDisruptionBudget { metadata: meta::metadata(resource), spec: Some(spec), status: None }
}
