//! What the leading operator keeps for one service, to write its children, count and status.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use weir_crds::InferenceService;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::cache::Guarded;
use crate::reconcile::{self, Namespaced, Reconciler};
use crate::status::Publisher;
use crate::supervisor::Context;

pub struct Writer {
    pub reconciler: Reconciler,
    pub publisher: Publisher,
    /// The version of the Deployment that our last change of count replaced.
    replaced_version: Option<String>,
}

impl Writer {
    pub fn new(context: &Context, resource: &Guarded) -> Self {
        let publisher = Publisher::new(context.client.clone(), resource);
        Self { reconciler: Reconciler::default(), publisher, replaced_version: None }
    }

    /// Whether the cache has yet to show our last change of count.
    pub fn is_ahead_of(&self, deployment: &Deployment) -> bool {
        deployment.resource_version() == self.replaced_version
    }

    /// Sets `spec.replicas`. Returns the API server's refusal.
    pub async fn hand_over(
        &self,
        context: &Context,
        resource: &InferenceService,
        replicas: u32,
        time: &Time,
    ) -> kube::Result<Option<Failure>> {
        let refused = scale(context, resource, replicas.cast_signed()).await?;
        if refused.is_none() {
            let message = format!("Set spec.replicas to {replicas}, the count that Auto had reached.");
            self.publisher.event("Normal", "LeftAuto", message, time).await;
        }
        Ok(refused)
    }

    /// Returns the API server's refusal.
    pub async fn scale(
        &mut self,
        context: &Context,
        deployment: &Deployment,
        change: weir_crds::Decision,
    ) -> kube::Result<Option<Failure>> {
        if let Some(refusal) = scale(context, deployment, change.to).await? {
            return Ok(Some(refusal));
        }
        self.replaced_version = deployment.resource_version();
        context.metrics.count_decision(change.to > change.from);
        self.publisher.scaled(change).await;
        Ok(None)
    }
}

/// A refusal, such as an admission policy's, is no error: it must not keep status from being written.
async fn scale<K: Namespaced>(context: &Context, object: &K, replicas: i32) -> kube::Result<Option<Failure>> {
    match reconcile::scale(&context.client, object, replicas).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() || status.is_invalid() || status.code == 400 => {
            let message = format!("Cannot scale the {}: {}", K::kind(&()), status.message);
            Ok(Some(Failure::new(Reason::ApplyFailed, message)))
        }
        result => result.map(|()| None),
    }
}
