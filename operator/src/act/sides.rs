//! Puts the sizes of a canary's two ReplicaSets right. The Deployment itself shrinks the old and grows the new.

use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::ResourceExt;
use kube::api::{ListParams, Patch};
use serde_json::json;
use weir_crds::SERVICE_LABEL;

use super::call::{Setback, patch_options};
use crate::model::children::{Child, Deployment};
use crate::model::resource::Resource;
use crate::model::revision::{Revision, Template};
use crate::model::size::Sides;
use crate::observe::api_server::ApiServer;

pub const DOING: &str = "scale a canary's ReplicaSets";

pub async fn put_right(
    server: &ApiServer,
    resource: &Resource,
    deployment: Option<&Deployment>,
    sides: Sides,
) -> Result<(), Setback> {
    let deployment = deployment.filter(|deployment| deployment.size.sides == Some(sides)).ok_or(Setback::Stale)?;
    let record = deployment.record.as_ref().filter(|record| record.is_on_trial());
    let (old, new) = record.and_then(|it| it.fallback()).zip(deployment.revision()).ok_or(Setback::Stale)?;

    let api = server.api::<ReplicaSet>(&resource.namespace);
    let refusal = |error| Setback::of(DOING, error);
    let listed = api.list(&ListParams::default().labels(&format!("{SERVICE_LABEL}={}", resource.name))).await;
    let mut sets = listed.map_err(refusal)?.items;
    sets.retain(|set| Child::of(&set.metadata).is_owned_by(&deployment.child.uid));
    let scale = async |set: &ReplicaSet, replicas: u32| {
        let patch = json!({"metadata": {"resourceVersion": set.resource_version()}, "spec": {"replicas": replicas}});
        api.patch_scale(&set.name_any(), &patch_options("scale"), &Patch::Merge(patch)).await.map_err(refusal)
    };

    // The old side comes first, or the Deployment would at once give the new side its pods back. A restart leaves
    // several ReplicaSets of one template.
    let of_old = || sets.iter().filter(|set| revision(set).hash == old.revision.hash);
    let missing = sides.old.saturating_sub(of_old().map(replicas).sum());
    if let Some(set) = of_old().max_by_key(|set| (replicas(set), set.creation_timestamp())).filter(|_| missing > 0) {
        scale(set, replicas(set) + missing).await?;
    }
    if let Some(set) = sets.iter().find(|set| revision(set).is_same(&new) && replicas(set) > sides.new) {
        scale(set, sides.new).await?;
    }
    Ok(())
}

fn replicas(set: &ReplicaSet) -> u32 {
    set.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs()
}

fn revision(set: &ReplicaSet) -> Revision {
    set.spec.as_ref().and_then(|spec| spec.template.as_ref()).map(Template::of).unwrap_or_default().revision
}
