//! Writes a count. Each write fails with a conflict if the object is out of date, as the decision then was.

use k8s_openapi::api::apps::v1 as apps;
use kube::api::Patch;
use serde_json::json;

use super::call::{Setback, patch_options};
use crate::model::children::Deployment;
use crate::model::names::{SIDES_ANNOTATION, SUCCESSORS_ANNOTATION};
use crate::model::resource::{RawResource, Resource};
use crate::model::size::{Sides, Size};
use crate::observe::api_server::ApiServer;

pub const SCALING: &str = "scale the Deployment";
pub const HANDING_OVER: &str = "scale the InferenceService";

/// Returns the Deployment as it then is.
pub async fn scale(
    server: &ApiServer,
    resource: &Resource,
    deployment: &Deployment,
    size: Size,
) -> Result<Deployment, Setback> {
    let api = server.api::<apps::Deployment>(&resource.namespace);
    let options = patch_options("scale");
    let refusal = |error| Setback::of(SCALING, error);
    let replicas = size.total();
    let mut patch =
        json!({"metadata": {"resourceVersion": deployment.resource_version}, "spec": {"replicas": replicas}});
    let before = deployment.size;
    let limits = |size: Size| size.rolling_update(deployment.record.as_ref());
    if limits(size) != limits(before) || (size.successors, size.sides) != (before.successors, before.sides) {
        // In the same write: a lower count beside the old limit would let every old pod go, and a successor would be
        // taken for part of the count.
        let mut limits = limits(size);
        // Outside a canary the surge does not follow the size, and is left to the apply.
        limits.max_surge.take_if(|_| size.sides.or(before.sides).is_none());
        patch["spec"]["strategy"] = json!({"rollingUpdate": limits});
        let successors = (size.successors > 0).then(|| size.successors.to_string());
        let sides = size.sides.map(Sides::annotation);
        patch["metadata"]["annotations"] = json!({SUCCESSORS_ANNOTATION: successors, SIDES_ANNOTATION: sides});
        let scaled = api.patch(&resource.name, &options, &Patch::Merge(patch)).await.map_err(refusal)?;
        return Ok(Deployment::of(&scaled));
    }
    let scale = api.patch_scale(&resource.name, &options, &Patch::Merge(patch)).await.map_err(refusal)?;
    Ok(Deployment {
        size,
        generation: deployment.generation + 1,
        resource_version: scale.metadata.resource_version,
        ..deployment.clone()
    })
}

/// Sets `spec.replicas`.
pub async fn hand_over(server: &ApiServer, resource: &Resource, replicas: u32) -> Result<(), Setback> {
    let patch = json!({"metadata": {"resourceVersion": resource.version}, "spec": {"replicas": replicas}});
    let api = server.api::<RawResource>(&resource.namespace);
    let written = api.patch_scale(&resource.name, &patch_options("scale"), &Patch::Merge(patch)).await;
    written.map(drop).map_err(|error| Setback::of(HANDING_OVER, error))
}
