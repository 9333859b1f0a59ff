//! Applies a resource's children, and deletes those that it no longer needs.

use std::sync::Arc;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1 as core;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde::Serialize;
use weir_crds::InferenceServiceSpec;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_watch::Watchable;

use super::call::Setback;
use crate::build;
use crate::model::children::{Child, Deployment, Hpa, Service, Versions};
use crate::model::installation::PodOptions;
use crate::model::names::OPERATOR;
use crate::model::observed::Objects;
use crate::model::outcomes::Applied;
use crate::model::plan::Children;
use crate::model::resource::Resource;
use crate::observe::api_server::ApiServer;

pub struct Applier<'a> {
    pub server: &'a ApiServer,
    pub resource: &'a Resource,
    pub spec: &'a InferenceServiceSpec,
    pub options: &'a PodOptions,
    pub objects: &'a Objects,
}

impl Applier<'_> {
    /// `deployment` is the one that `children` were decided on. It becomes the latest that the API server returns.
    pub async fn apply(
        &self,
        children: Children,
        deployment: &mut Option<Arc<Deployment>>,
    ) -> Result<Applied, Setback> {
        let Self { resource, spec, options, objects, .. } = *self;
        let own_hpa = self.own(objects.hpa.as_ref().map(|hpa| &hpa.child));
        let hpa = build::hpa::hpa(resource, spec).filter(|_| children.has_hpa);
        if hpa.is_none() {
            // First, so that no other fault leaves two writers of the count.
            self.settle::<HorizontalPodAutoscaler>(None, own_hpa).await?;
        }

        let live = self.get_own::<apps::Deployment>().await?;
        self.get_own::<core::Service>().await?;
        let latest = live.as_ref().map(|live| Arc::new(Deployment::of(live)));
        let is_stale = !Deployment::have_same_rollout(deployment.as_deref(), latest.as_deref());
        *deployment = latest;
        if is_stale {
            return Err(Setback::Stale);
        }
        // Before the Deployment, so that keys are enforced even if its template is refused.
        let service = self.patch(&build::service::service(resource, children.keys_label.as_deref())).await?;
        let wanted = build::deployment::deployment(resource, spec, options, &children.record, live.as_ref());
        let applied = Deployment::of(&self.patch(&wanted.ok_or(Setback::Stale)?).await?);
        let mut versions = Versions {
            deployment: Some(applied.child.version),
            service: Some(Service::of(&service).child.version),
            ..Versions::default()
        };
        *deployment = Some(Arc::new(applied));

        if hpa.is_some() {
            versions.hpa = self.settle(hpa, own_hpa).await?.map(|hpa| Hpa::of(&hpa).child.version);
        }
        let policy = build::network_policy::network_policy(resource, options, children.has_groups);
        let policy = self.settle(policy, self.own(objects.policy.as_ref())).await?;
        versions.policy = policy.map(|policy| Child::of(&policy.metadata).version);
        let budget = children.budget.map(|budget| build::budget::budget(resource, budget, children.has_groups));
        let budget = match self.settle(budget, self.own(objects.budget.as_ref())).await {
            // The service runs as well without one.
            Err(Setback::Failed(failure)) if failure.reason == Reason::NameTaken => None,
            budget => budget?,
        };
        versions.budget = budget.map(|budget| Child::of(&budget.metadata).version);
        Ok(Applied { children, versions })
    }

    fn own<'a>(&self, child: Option<&'a Child>) -> Option<&'a Child> {
        child.filter(|child| child.is_owned_by(&self.resource.uid))
    }

    /// Adopting a stranger's object would let whoever may create a resource take over any Deployment or Service.
    async fn get_own<K: Watchable>(&self) -> Result<Option<K>, Setback> {
        let name = &self.resource.name;
        match self.server.api::<K>(&self.resource.namespace).get_opt(name).await.map_err(refusal::<K>)? {
            Some(existing) if !Child::of(existing.meta()).is_owned_by(&self.resource.uid) => {
                let message = format!("Another {} is named {name}. Delete it, or rename this resource.", K::kind(&()));
                Err(Setback::Failed(Failure::new(Reason::NameTaken, message)))
            }
            own => Ok(own),
        }
    }

    async fn patch<K: Watchable + Serialize>(&self, child: &K) -> Result<K, Setback> {
        let api = self.server.api(&self.resource.namespace);
        let options = PatchParams::apply(OPERATOR).force();
        api.patch(&self.resource.name, &options, &Patch::Apply(child)).await.map_err(refusal::<K>)
    }

    /// Applies a child that is `wanted`, or else deletes the `own` one.
    async fn settle<K: Watchable + Serialize>(
        &self,
        wanted: Option<K>,
        own: Option<&Child>,
    ) -> Result<Option<K>, Setback> {
        if let Some(child) = wanted {
            if own.is_none() {
                self.get_own::<K>().await?;
            }
            return self.patch(&child).await.map(Some);
        }
        let Some(own) = own else { return Ok(None) };
        let only_this = Preconditions { uid: Some(own.uid.clone()), resource_version: None };
        let api = self.server.api::<K>(&self.resource.namespace);
        match api
            .delete(&self.resource.name, &DeleteParams::default().preconditions(only_this))
            .await
            .map_err(refusal::<K>)
        {
            Ok(_) | Err(Setback::Stale) => Ok(None),
            Err(failed) => Err(failed),
        }
    }
}

fn refusal<K: Watchable>(error: kube::Error) -> Setback {
    let doing = format!("apply the {}", K::kind(&()));
    match error {
        kube::Error::Api(status) if status.is_invalid() => {
            Setback::Failed(Failure::new(Reason::InvalidSpec, format!("Cannot {doing}: {}", status.message)))
        }
        kube::Error::Api(status) if status.message.contains("exceeded quota") => {
            let message = format!("Cannot {doing}: {}. Raise the namespace's ResourceQuota.", status.message);
            Setback::Failed(Failure::new(Reason::QuotaExceeded, message))
        }
        error => Setback::of(&doing, error),
    }
}
