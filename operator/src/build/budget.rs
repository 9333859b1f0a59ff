//! The PodDisruptionBudget.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::meta;
use crate::model::resource::Resource;

/// It lets `disruptions` pods go at a time, even the only one, and a broken pod at any time.
pub fn budget(resource: &Resource, disruptions: u32) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        max_unavailable: Some(IntOrString::Int(disruptions.cast_signed())),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        selector: Some(meta::label_selector(resource)),
        min_available: None,
    };
    PodDisruptionBudget { metadata: meta::metadata(resource), spec: Some(spec), status: None }
}
