//! Admits a group's leader, creates its workers, and deletes a group that is broken.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Patch, PostParams, Preconditions};
use serde_json::json;

use super::call::{Setback, is_namespace_going, patch_options};
use super::events;
use crate::build::pod::worker::{Leader, worker};
use crate::model::faults;
use crate::model::names::{GROUP_GATE, GROUP_LABEL};
use crate::model::plan::{GroupStep, GroupWrite};
use crate::model::resource::Resource;
use crate::model::revision::Template;
use crate::model::stored_record::StoredRecord;
use crate::observe::api_server::ApiServer;

pub const DOING: &str = "manage a replica's pods";
/// A broken group's requests may hang, and go to another group only once their connections close.
const BROKEN_GRACE_SECONDS: u32 = 20;

/// Returns the first failure, which stops none of the other writes.
pub async fn write_all(server: &ApiServer, resource: &Resource, writes: &[GroupWrite]) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for write in writes {
        let writer = Writer { server, resource, pods: server.api(&resource.namespace), write };
        match writer.take_step().await {
            // The pod has gone.
            Err(Setback::Stale) => {}
            written => outcome = outcome.and(written),
        }
    }
    outcome
}

struct Writer<'a> {
    server: &'a ApiServer,
    resource: &'a Resource,
    pods: Api<Pod>,
    write: &'a GroupWrite,
}

impl Writer<'_> {
    async fn take_step(&self) -> Result<(), Setback> {
        match &self.write.step {
            GroupStep::Admit => {
                let patch = json!({
                    "metadata": {"labels": {GROUP_LABEL: self.write.uid}},
                    "spec": {"schedulingGates": [{"name": GROUP_GATE, "$patch": "delete"}]},
                });
                let patched =
                    self.pods.patch(&self.write.pod, &patch_options("groups"), &Patch::Strategic(patch)).await;
                patched.map(drop).map_err(setback)
            }
            GroupStep::CreateWorkers { count, address, revision } => {
                self.create_workers(*count, *address, revision).await?;
                self.set_condition("False", "WorkersCreated", "").await
            }
            GroupStep::Form { restarts } => {
                self.set_condition("True", "Formed", &format!("{restarts} restarts before every engine ran")).await
            }
            GroupStep::Replace { why } => {
                self.delete().await?;
                let message = format!("Replacing {} and its workers. {why}", self.write.pod);
                events::record(self.server, self.resource, "Warning", "GroupReplaced", message).await;
                Ok(())
            }
            GroupStep::RemoveOrphan => self.delete().await,
            GroupStep::Discard => {
                self.delete().await?;
                let message = format!("Replacing {}. Its source moved before it was downloaded.", self.write.pod);
                events::record(self.server, self.resource, "Warning", "SourceMoved", message).await;
                Ok(())
            }
        }
    }

    async fn create_workers(&self, count: u32, address: IpAddr, revision: &str) -> Result<(), Setback> {
        let deployments = self.server.api::<Deployment>(&self.resource.namespace);
        let record = StoredRecord::of(&deployments.get(&self.resource.name).await.map_err(setback)?);
        let mut templates = record.into_iter().flat_map(|record| [Some(record.template), record.fallback]).flatten();
        // A later edit has taken the template's place, so this leader can never serve.
        let Some(template) = templates.find(|template| Template::of(template).revision.hash == revision) else {
            return self.delete().await.and(Err(Setback::Stale));
        };
        let leader = Leader { name: &self.write.pod, uid: &self.write.uid, address, template: &template };
        for rank in 1..=count {
            match self.pods.create(&PostParams::default(), &worker(self.resource, &leader, rank)).await {
                Ok(_) => {}
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                Err(kube::Error::Api(status)) if status.is_forbidden() && !is_namespace_going(&status) => {
                    return Err(Setback::Failed(faults::of_refusal(&status.message)));
                }
                Err(error) => return Err(setback(error)),
            }
        }
        Ok(())
    }

    async fn set_condition(&self, status: &str, reason: &str, message: &str) -> Result<(), Setback> {
        let condition = json!({
            "type": GROUP_GATE, "status": status, "reason": reason, "message": message,
            "lastTransitionTime": Time(Timestamp::now()),
        });
        let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        self.pods.patch_status(&self.write.pod, &patch_options("groups"), &patch).await.map(drop).map_err(setback)
    }

    async fn delete(&self) -> Result<(), Setback> {
        let only_this = Preconditions { uid: Some(self.write.uid.clone()), resource_version: None };
        let options = DeleteParams::default().preconditions(only_this).grace_period(BROKEN_GRACE_SECONDS);
        self.pods.delete(&self.write.pod, &options).await.map(drop).map_err(setback)
    }
}

fn setback(error: kube::Error) -> Setback {
    Setback::of(DOING, error)
}
