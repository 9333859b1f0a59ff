//! Changes the labels and annotations of running pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::call::{Setback, no_answer, patch_options};
use crate::model::names::{DELETION_COST_ANNOTATION, KEYS_ENFORCED, LOWEST_DELETION_COST, SETTINGS_ANNOTATION};
use crate::model::plan::{DeletionCost, PodPatch};
use crate::observe::api_server::ApiServer;

pub const DELIVERING: &str = "give a pod its settings";
const MARKING: &str = "set a pod's deletion cost";

/// The Service's filter and the count wait behind these patches.
const PATCH_LIMIT: Duration = Duration::from_secs(3);

/// Returns the first failure. Only a patch that hangs keeps the others from being tried.
pub async fn deliver(server: &ApiServer, namespace: &str, patches: &[PodPatch]) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for change in patches {
        let mut metadata = json!({"labels": {}});
        for label in &change.remove_labels {
            metadata["labels"][label] = Value::Null;
        }
        if let Some(label) = &change.add_label {
            metadata["labels"][label] = KEYS_ENFORCED.into();
        }
        if let Some(settings) = &change.settings {
            metadata["annotations"] = json!({SETTINGS_ANNOTATION: **settings});
        }
        let patched = timeout(PATCH_LIMIT, patch(server, namespace, &change.pod, metadata)).await;
        match patched
            .map_err(|_| Setback::Failed(no_answer(DELIVERING)))?
            .map_err(|error| Setback::of(DELIVERING, error))
        {
            // A pod that has gone needs none.
            Ok(()) | Err(Setback::Stale) => {}
            failed => outcome = outcome.and(failed),
        }
    }
    outcome
}

/// Returns the first failure, as [`deliver`] does.
pub async fn set_deletion_costs(server: &ApiServer, namespace: &str, costs: &[DeletionCost]) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for cost in costs {
        let metadata =
            json!({"annotations": {DELETION_COST_ANNOTATION: cost.is_lowest.then_some(LOWEST_DELETION_COST)}});
        let patched = timeout(PATCH_LIMIT, patch(server, namespace, &cost.pod, metadata)).await;
        let patched = patched.map_err(|_| Setback::Failed(no_answer(MARKING)))?;
        outcome = outcome.and(patched.map_err(|error| Setback::of(MARKING, error)));
    }
    outcome
}

async fn patch(server: &ApiServer, namespace: &str, pod: &str, metadata: Value) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    server.api::<Pod>(namespace).patch_metadata(pod, &patch_options("pods"), &patch).await.map(drop)
}
