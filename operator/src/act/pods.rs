//! Changes the labels and annotations of running pods.

use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::{Value, json};

use super::call::{Setback, patch_options};
use crate::model::names::{
    DELETION_COST_ANNOTATION, KEYS_ENFORCED, KEYS_LABEL, LOWEST_DELETION_COST, SETTINGS_ANNOTATION,
};
use crate::model::plan::{DeletionCost, PodPatch};
use crate::observe::api_server::ApiServer;

pub const DELIVERING: &str = "give a pod its settings";

/// Tries every pod, and returns the first failure.
pub async fn deliver(server: &ApiServer, namespace: &str, patches: &[PodPatch]) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for change in patches {
        let mut metadata = json!({"labels": {KEYS_LABEL: change.has_keys_label.then_some(KEYS_ENFORCED)}});
        if let Some(settings) = &change.settings {
            metadata["annotations"] = json!({SETTINGS_ANNOTATION: **settings});
        }
        match patch(server, namespace, &change.pod, metadata).await.map_err(|error| Setback::of(DELIVERING, error)) {
            // A pod that has gone needs none.
            Ok(()) | Err(Setback::Stale) => {}
            failed => outcome = outcome.and(failed),
        }
    }
    outcome
}

/// A deletion cost is only a wish, so a failure stops nothing.
pub async fn set_deletion_costs(server: &ApiServer, namespace: &str, costs: &[DeletionCost]) {
    for cost in costs {
        let metadata =
            json!({"annotations": {DELETION_COST_ANNOTATION: cost.is_lowest.then_some(LOWEST_DELETION_COST)}});
        if let Err(error) = patch(server, namespace, &cost.pod, metadata).await {
            tracing::warn!(%error, pod = cost.pod, "cannot set a pod's deletion cost");
        }
    }
}

async fn patch(server: &ApiServer, namespace: &str, pod: &str, metadata: Value) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": metadata}));
    server.api::<Pod>(namespace).patch_metadata(pod, &patch_options("pods"), &patch).await.map(drop)
}
