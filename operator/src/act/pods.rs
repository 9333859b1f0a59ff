//! Changes the labels and annotations of running pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::{Setback, no_answer, patch_options};
use crate::model::names::{
    DELETION_COST_ANNOTATION, KEYS_ENFORCED, LOWEST_DELETION_COST, PIN_ANNOTATION, SETTINGS_ANNOTATION,
};
use crate::model::plan::{DeletionCost, PodPatch};
use crate::observe::api_server::ApiServer;

pub const DELIVERING: &str = "give a pod its settings";
const MARKING: &str = "set a pod's deletion cost";

/// The Service's filter and the count wait behind these patches.
const PATCH_LIMIT: Duration = Duration::from_secs(3);

pub async fn deliver(server: &ApiServer, namespace: &str, patches: &[PodPatch]) -> Result<(), Setback> {
    let changes = patches.iter().map(|patch| (patch.pod.as_str(), metadata_of(patch)));
    patch_each(server, namespace, DELIVERING, changes.collect(), IfGone::Skip).await
}

fn metadata_of(patch: &PodPatch) -> Value {
    let mut metadata = json!({"labels": {}});
    for label in &patch.remove_labels {
        metadata["labels"][label] = Value::Null;
    }
    if let Some(label) = &patch.add_label {
        metadata["labels"][label] = KEYS_ENFORCED.into();
    }
    if let Some(settings) = &patch.settings {
        metadata["annotations"][SETTINGS_ANNOTATION] = json!(**settings);
    }
    if let Some(pin) = &patch.pin {
        metadata["annotations"][PIN_ANNOTATION] = json!(pin);
    }
    metadata
}

pub async fn set_deletion_costs(server: &ApiServer, namespace: &str, costs: &[DeletionCost]) -> Result<(), Setback> {
    let changes = costs.iter().map(|cost| {
        let value = cost.is_lowest.then_some(LOWEST_DELETION_COST);
        (cost.pod.as_str(), json!({"annotations": {DELETION_COST_ANNOTATION: value}}))
    });
    patch_each(server, namespace, MARKING, changes.collect(), IfGone::Report).await
}

/// What a pod that no longer exists means for a write.
#[derive(PartialEq)]
enum IfGone {
    Skip,
    Report,
}

/// Merges some metadata into each pod, and returns the first failure. Only a patch that hangs keeps the others from
/// being tried.
async fn patch_each(
    server: &ApiServer,
    namespace: &str,
    doing: &str,
    changes: Vec<(&str, Value)>,
    if_gone: IfGone,
) -> Result<(), Setback> {
    let api = server.api::<Pod>(namespace);
    let mut outcome = Ok(());
    for (pod, metadata) in changes {
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let patched = timeout(PATCH_LIMIT, api.patch_metadata(pod, &patch_options("pods"), &patch)).await;
        let patched = patched.map_err(|_| Setback::Failed(no_answer(doing)))?;
        match patched.map(drop).map_err(|error| Setback::of(doing, error)) {
            Err(Setback::Stale) if if_gone == IfGone::Skip => {}
            patched => outcome = outcome.and(patched),
        }
    }
    outcome
}
