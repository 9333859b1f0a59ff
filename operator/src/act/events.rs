//! Records a resource's Events.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::timeout;

use super::call::is_namespace_going;
use crate::build::meta;
use crate::model::names::OPERATOR;
use crate::model::resource::Resource;
use crate::observe::api_server::ApiServer;

const RECORD_LIMIT: Duration = Duration::from_secs(2);

/// Each is an Event of its own: a series would keep only the first one's numbers. `kind` is Normal or Warning.
pub async fn record(server: &ApiServer, resource: &Resource, kind: &str, reason: &str, message: String) {
    tracing::info!(reason, "{message}");
    let time = Time(Timestamp::now());
    let event = Event {
        metadata: ObjectMeta { generate_name: Some(format!("{}-", resource.name)), ..Default::default() },
        involved_object: meta::reference(resource),
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        message: Some(message),
        source: Some(EventSource { component: Some(OPERATOR.into()), host: None }),
        count: Some(1),
        first_timestamp: Some(time.clone()),
        last_timestamp: Some(time),
        ..Event::default()
    };
    match timeout(RECORD_LIMIT, server.api(&resource.namespace).create(&PostParams::default(), &event)).await {
        Ok(Ok(_)) => {}
        Ok(Err(kube::Error::Api(status))) if is_namespace_going(&status) => {}
        Ok(Err(error)) => tracing::warn!(%error, "cannot record an Event"),
        Err(error) => tracing::warn!(%error, "cannot record an Event"),
    }
}
