//! The Deployment.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use weir_crds::{InferenceServiceSpec, SPEC_ANNOTATION};

use super::meta;
use super::pod::template::pod_template;
use crate::model::digests::SpecDigests;
use crate::model::installation::PodOptions;
use crate::model::names::RECORD_ANNOTATION;
use crate::model::record::{Phase, Record};
use crate::model::resource::Resource;
use crate::model::size::Size;
use crate::model::stored_record::{MAX_SPEC_BYTES, StoredRecord};

/// Pods on trial must be ready for this long to count as available, so Kubernetes removes no old one for them.
const LONGER_THAN_ANY_TRIAL_SECONDS: i32 = 1_000_000_000;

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

    let size = live.map(Size::of).unwrap_or_default();
    let mut rolling_update = size.rolling_update(Some(record));
    if record.is_on_trial() && spec.canary().is_some() {
        if size.sides.is_none() {
            // Its sides are written next.
            rolling_update.max_surge = Some(IntOrString::Int(1));
        }
    } else if record.served_before.is_some() && spec.engine.nodes() > 1 && size.sides.is_none() {
        // Under a quota, one more leader would take the room that was made for a worker.
        rolling_update.max_surge = Some(IntOrString::String("0%".into()));
    }
    let strategy = DeploymentStrategy { type_: Some("RollingUpdate".into()), rolling_update: Some(rolling_update) };
    let mut deployment = Deployment { metadata: meta::metadata(resource), ..Deployment::default() };
    deployment.annotations_mut().insert(RECORD_ANNOTATION.into(), serde_json::json!(stored).to_string());
    deployment.annotations_mut().extend(spec_to_go_back_to(spec, record).map(|text| (SPEC_ANNOTATION.into(), text)));
    deployment.spec = Some(DeploymentSpec {
        min_ready_seconds: record.is_on_trial().then_some(LONGER_THAN_ANY_TRIAL_SECONDS),
        progress_deadline_seconds: record.is_on_trial().then_some(i32::MAX),
        selector: meta::label_selector(resource),
        strategy: Some(strategy),
        template: stored.template,
        ..DeploymentSpec::default()
    });
    Some(deployment)
}

/// What `kubectl weir rollout undo` writes back. `None` unless the current template is the spec's.
fn spec_to_go_back_to(spec: &InferenceServiceSpec, record: &Record) -> Option<String> {
    let is_specs = record.asked.pods == SpecDigests::of(spec).pods && !matches!(record.phase, Phase::RolledBack { .. });
    Some(serde_json::json!(spec.of_pods()).to_string()).filter(|text| is_specs && text.len() <= MAX_SPEC_BYTES)
}
