//! The Deployment.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use weir_crds::InferenceServiceSpec;

use super::meta;
use super::pod::template::pod_template;
use crate::model::children::Size;
use crate::model::installation::PodOptions;
use crate::model::names::RECORD_ANNOTATION;
use crate::model::record::Record;
use crate::model::resource::Resource;
use crate::model::stored_record::StoredRecord;

/// It has no `replicas`: the count is written apart, so an apply never resets it.
///
/// The record's templates come from the `live` Deployment or from the spec. `None` if neither has them any longer.
pub fn deployment(
    resource: &Resource,
    spec: &InferenceServiceSpec,
    options: &PodOptions,
    record: &Record,
    live: Option<&Deployment>,
) -> Option<Deployment> {
    let mut templates = Vec::new();
    if let Some(stored) = live.and_then(StoredRecord::of) {
        templates.push(stored.template);
        templates.extend(stored.fallback);
    }
    templates.extend(pod_template(resource, spec, options, record.disk_to_request(spec)).ok());
    let stored = StoredRecord::new(record, &templates)?;

    let max_unavailable = live.map(Size::of).unwrap_or_default().max_unavailable(Some(record));
    // Under a quota, one more leader would take the room that was made for a worker.
    let has_surge = record.served_before.is_none() || spec.engine.nodes() == 1;
    let rolling_update = RollingUpdateDeployment {
        max_surge: Some(IntOrString::String(if has_surge { "25%" } else { "0%" }.into())),
        max_unavailable: Some(IntOrString::Int(max_unavailable.cast_signed())),
    };
    let strategy = DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(rolling_update) };
    let mut deployment = Deployment { metadata: meta::metadata(resource), ..Deployment::default() };
    deployment.annotations_mut().insert(RECORD_ANNOTATION.into(), serde_json::json!(stored).to_string());
    deployment.spec = Some(DeploymentSpec {
        selector: meta::label_selector(resource),
        strategy: Some(strategy),
        template: stored.template,
        ..DeploymentSpec::default()
    });
    Some(deployment)
}
