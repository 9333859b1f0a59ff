//! Keeps a resource's Deployment, Service and HPA as they should be, and calls the API only when something has changed.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec};
use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weir_crds::InferenceService;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::cache::{ByName, Objects};
use crate::children;
use crate::metrics::ErrorKind;
use crate::supervisor::Context;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const INVALID_RETRY: Duration = Duration::from_secs(60);

/// The versions of the resource and its children. A Deployment's status changes all the time, and does not count.
#[derive(PartialEq)]
struct Versions {
    resource: Option<i64>,
    deployment: Option<(Option<String>, Option<i64>)>,
    service: Option<String>,
    /// An HPA has no generation.
    hpa: Option<HorizontalPodAutoscalerSpec>,
}

impl Versions {
    fn of(
        resource: &InferenceService,
        deployment: Option<&Deployment>,
        service: Option<&Service>,
        hpa: Option<&HorizontalPodAutoscaler>,
    ) -> Self {
        Self {
            resource: resource.metadata.generation,
            deployment: deployment.map(|deployment| (deployment.uid(), deployment.metadata.generation)),
            service: service.and_then(ResourceExt::resource_version),
            hpa: hpa.and_then(|hpa| hpa.spec.clone()),
        }
    }
}

#[derive(Default)]
pub struct Reconciler {
    tried: Option<Versions>,
    /// Why the last try failed.
    pub failure: Option<Failure>,
    retry_at: Option<Duration>,
    retry_pause: Duration,
}

impl Reconciler {
    /// Returns the resource's own Deployment, if it has one.
    pub async fn reconcile(
        &mut self,
        context: &Context,
        resource: &InferenceService,
        objects: &Objects,
        now: Duration,
    ) -> Option<Arc<Deployment>> {
        let (deployment, hpa) = (own(resource, &objects.deployments), own(resource, &objects.autoscalers));
        let service = objects.services.get(&resource.name_any());
        let versions = Versions::of(resource, deployment.as_deref(), service.map(Arc::as_ref), hpa.as_deref());
        if self.tried.as_ref() == Some(&versions) && self.retry_at.is_none_or(|retry_at| now < retry_at) {
            return deployment;
        }
        context.metrics.reconciles.inc();
        match apply_children(context, resource, hpa.as_deref()).await {
            Ok((deployment, service, hpa)) => {
                *self = Self {
                    tried: Some(Versions::of(resource, Some(&deployment), Some(&service), hpa.as_ref())),
                    ..Self::default()
                };
                Some(Arc::new(deployment))
            }
            Err(failure) => {
                tracing::warn!("{failure}");
                context.metrics.count_error(ErrorKind::Apply);
                self.retry_pause = (self.retry_pause * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
                // Mostly only an edit mends an invalid spec, but an admission policy refuses with the same code.
                self.retry_at =
                    Some(now + if failure.reason == Reason::InvalidSpec { INVALID_RETRY } else { self.retry_pause });
                (self.tried, self.failure) = (Some(versions), Some(failure));
                deployment
            }
        }
    }
}

/// The resource's own child among these.
pub fn own<K: Resource>(resource: &InferenceService, children: &ByName<K>) -> Option<Arc<K>> {
    children.get(&resource.name_any()).filter(|child| is_owned(child.as_ref(), resource)).cloned()
}

/// Fails with a conflict if `object` is out of date, and so was the decision.
pub async fn scale<K: Namespaced>(client: &Client, object: &K, replicas: i32) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": object.resource_version()}, "spec": {"replicas": replicas}});
    let options = PatchParams { field_manager: Some(format!("{}-scale", crate::NAME)), ..PatchParams::default() };
    api_of(client, object).patch_scale(&object.name_any(), &options, &Patch::Merge(patch)).await.map(drop)
}

async fn apply_children(
    Context { client, settings, .. }: &Context,
    resource: &InferenceService,
    existing_hpa: Option<&HorizontalPodAutoscaler>,
) -> Result<(Deployment, Service, Option<HorizontalPodAutoscaler>), Failure> {
    let hpa = children::hpa(resource);
    // First, so that no other fault leaves two writers of the count.
    if let Some(unwanted) = existing_hpa.filter(|_| hpa.is_none()) {
        delete(client, unwanted).await?;
    }
    let deployment = children::deployment(resource, settings)
        .map_err(|error| Failure::new(Reason::InvalidSpec, format!("Correct model.source: {error}.")))?;
    let service = children::service(resource);
    check_name_is_free(client, &deployment, resource).await?;
    check_name_is_free(client, &service, resource).await?;
    let (deployment, service) = (apply(client, &deployment).await?, apply(client, &service).await?);
    let Some(hpa) = hpa else { return Ok((deployment, service, None)) };
    check_name_is_free(client, &hpa, resource).await?;
    Ok((deployment, service, Some(apply(client, &hpa).await?)))
}

pub trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Serialize + DeserializeOwned
{
}
impl Namespaced for Deployment {}
impl Namespaced for Service {}
impl Namespaced for HorizontalPodAutoscaler {}
impl Namespaced for InferenceService {}

/// Adopting a stranger's object would let whoever may create a resource take over any Deployment or Service.
async fn check_name_is_free<K: Namespaced>(
    client: &Client,
    child: &K,
    resource: &InferenceService,
) -> Result<(), Failure> {
    let name = child.name_any();
    match api_of(client, child).get_metadata_opt(&name).await.map_err(refusal::<K>)? {
        Some(existing) if !is_owned(&existing, resource) => {
            let kind = K::kind(&());
            Err(Failure::new(
                Reason::NameTaken,
                format!("Another {kind} is named {name}. Delete it, or rename this resource."),
            ))
        }
        _ => Ok(()),
    }
}

async fn apply<K: Namespaced>(client: &Client, child: &K) -> Result<K, Failure> {
    let options = PatchParams::apply(crate::NAME).force();
    api_of(client, child).patch(&child.name_any(), &options, &Patch::Apply(child)).await.map_err(refusal::<K>)
}

async fn delete<K: Namespaced>(client: &Client, child: &K) -> Result<(), Failure> {
    let options = DeleteParams::default().preconditions(Preconditions { uid: child.uid(), resource_version: None });
    match api_of(client, child).delete(&child.name_any(), &options).await {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(()),
        result => result.map(drop).map_err(refusal::<K>),
    }
}

fn refusal<K: Namespaced>(error: kube::Error) -> Failure {
    let (reason, cause) = match error {
        kube::Error::Api(status) if status.is_invalid() => (Reason::InvalidSpec, status.message),
        kube::Error::Api(status) => (Reason::ApplyFailed, status.message),
        error => (Reason::ApplyFailed, error.to_string()),
    };
    Failure::new(reason, format!("Cannot apply the {}: {cause}", K::kind(&())))
}

fn api_of<K: Namespaced>(client: &Client, child: &K) -> Api<K> {
    Api::namespaced(client.clone(), &child.namespace().unwrap_or_default())
}

fn is_owned(child: &impl Resource, resource: &InferenceService) -> bool {
    child.owner_references().iter().any(|owner| Some(&owner.uid) == resource.metadata.uid.as_ref())
}
