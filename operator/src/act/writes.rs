//! Makes a plan's writes, in order.

use std::sync::Arc;

use weir_crds::Decision;

use super::call::{self, Setback};
use super::children::Applier;
use super::{count, events, groups, pods, sides};
use crate::model::children::Deployment;
use crate::model::installation::PodOptions;
use crate::model::observed::Objects;
use crate::model::outcomes::Outcomes;
use crate::model::plan::{CountChange, Writes};
use crate::model::resource::Resource;
use crate::observe::api_server::{ApiServer, Lane};

pub async fn act(
    server: &ApiServer,
    options: &PodOptions,
    resource: &Resource,
    objects: &Objects,
    writes: Writes,
) -> Outcomes {
    let mut outcomes = Outcomes::default();
    let mut deployment = writes.deployment.clone();
    if let Some(replicas) = writes.hand_over {
        outcomes.hand_over = Some(
            call::write(server, Lane::Urgent, count::HANDING_OVER, || hand_over(server, resource, replicas)).await,
        );
    }
    if !writes.pods.is_empty() {
        let calls = || pods::deliver(server, &resource.namespace, &writes.pods);
        outcomes.pods = Some(call::write(server, Lane::Pods, pods::DELIVERING, calls).await);
    }
    if !writes.groups.is_empty() {
        let calls = || groups::write_all(server, resource, &writes.groups);
        outcomes.groups = Some(call::write(server, Lane::Pods, groups::DOING, calls).await);
    }
    if let (Some(write), Ok(spec)) = (writes.children, &resource.spec) {
        let applier = Applier { server, resource, spec, options, objects };
        let lane = if write.is_urgent { Lane::Urgent } else { Lane::Routine };
        let calls = || applier.apply(write.children, &mut deployment);
        outcomes.children = Some(call::write(server, lane, "apply the children", calls).await);
    }
    if let Some(change) = writes.count {
        let calls = || change_count(server, resource, change, &mut deployment);
        outcomes.count = Some(call::write(server, Lane::Urgent, count::SCALING, calls).await);
    }
    if let Some(wanted) = writes.sides {
        let calls = || sides::put_right(server, resource, deployment.as_deref(), wanted);
        outcomes.sides = Some(call::write(server, Lane::Pods, sides::DOING, calls).await);
    }
    outcomes.deployment = deployment.filter(|latest| writes.deployment.as_ref() != Some(latest));
    outcomes
}

async fn hand_over(server: &ApiServer, resource: &Resource, replicas: u32) -> Result<(), Setback> {
    count::hand_over(server, resource, replicas).await?;
    let message = format!("Set spec.replicas to {replicas}, the count that Auto had reached.");
    events::record(server, resource, "Normal", "LeftAuto", message).await;
    Ok(())
}

async fn change_count(
    server: &ApiServer,
    resource: &Resource,
    change: CountChange,
    deployment: &mut Option<Arc<Deployment>>,
) -> Result<Option<Decision>, Setback> {
    // The apply before this may have found another count than the one that was decided on.
    let before = deployment.as_deref().filter(|it| it.size == change.from).ok_or(Setback::Stale)?;
    match pods::set_deletion_costs(server, &resource.namespace, &change.deletion_costs).await {
        // Kubernetes would remove the successors, and keep the pods that must leave.
        Err(setback) if change.decision.is_none() => return Err(setback),
        // For a lower count they are only a wish.
        Err(Setback::Failed(failure)) => tracing::warn!("{failure}"),
        Ok(()) | Err(Setback::Stale) => {}
    }
    *deployment = Some(Arc::new(count::scale(server, resource, before, change.to).await?));
    if let Some(Decision { from, to, why, .. }) = &change.decision {
        let reason = if to > from { "ScaledUp" } else { "ScaledDown" };
        events::record(server, resource, "Normal", reason, format!("From {from} to {to}. {why}")).await;
    }
    Ok(change.decision)
}
