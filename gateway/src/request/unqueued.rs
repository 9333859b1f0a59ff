//! The routes that take no slot and wake no pod: the lists of models, the tokenizer, and counts of tokens.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use hyper::body::Incoming;
use tokio::time::timeout;
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::api::format::Format;
use weir_relay::api::models;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::json_response;
use weir_relay::http::upload;

use super::attempt::{Answer, send};
use super::shared::Shared;
use super::stream::Relayed;
use super::{admit, identify, resolve};
use crate::callers::verify::verify_at;
use crate::catalog::error::unknown_service;
use crate::catalog::pod::Pod;
use crate::catalog::service::Service;

/// The longest wait for a listed pod to become usable.
const POD_WAIT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Every service that needs no key.
pub fn all_models(shared: &Shared) -> Response<AnswerBody> {
    let services = shared.catalog.all();
    let open = services.iter().filter(|service| service.key_epoch().is_none());
    models::list(open.map(|service| &*service.name))
}

/// The engine's list, or else the service's name.
pub async fn models(shared: &Shared, service: &Service, head: Parts) -> Result<Response<AnswerBody>, ApiError> {
    identify::unverified_key(shared, service, &head.headers)?;
    let answer = match pod_for(shared, service, &head.headers).await? {
        Some(pod) => relay(&pod, head, Bytes::new()).await,
        None => None,
    };
    Ok(answer.unwrap_or_else(|| models::list([&*service.name])))
}

/// One of the models that the same path would list. A service's own name is always one, whether it sleeps or not.
pub async fn model(
    shared: &Shared,
    service: Option<Arc<Service>>,
    id: String,
    head: Parts,
) -> Result<Response<AnswerBody>, ApiError> {
    let Some(service) = service else {
        let service = resolve::by_model(shared, Some(&id))?;
        return if service.key_epoch().is_none() {
            Ok(json_response(&models::entry(&id)))
        } else {
            Err(unknown_service())
        };
    };
    let is_own_name = *service.name == id || service.name.split('/').nth(1) == Some(&id);
    match models::pick(models(shared, &service, head).await?, &id).await {
        Err(_) if is_own_name => Ok(json_response(&models::entry(&id))),
        picked => picked,
    }
}

pub async fn count_tokens(
    shared: &Shared,
    format: &'static dyn Format,
    service: Option<Arc<Service>>,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<AnswerBody>, ApiError> {
    let admitted = admit::admit(shared, format, service, &mut head.headers, body).await?;
    ask_any_pod(shared, &admitted.service, head, admitted.body.clone()).await
}

pub async fn tokenizer(
    shared: &Shared,
    service: &Service,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<AnswerBody>, ApiError> {
    identify::unverified_key(shared, service, &head.headers)?;
    let mut memory = identify::share(shared, service, &head.headers).reservation();
    let body = upload::read(&mut head.headers, body, MAX_TOKENIZER_BODY_BYTES, |bytes| memory.grow(bytes)).await?;
    ask_any_pod(shared, service, head, body).await
}

async fn ask_any_pod(
    shared: &Shared,
    service: &Service,
    head: Parts,
    body: Bytes,
) -> Result<Response<AnswerBody>, ApiError> {
    let no_pod = || ApiError::new(503, "engine_unavailable", "No pod is ready, and counting tokens wakes none.");
    let pod = pod_for(shared, service, &head.headers).await?.ok_or_else(no_pod)?;
    relay(&pod, head, body).await.ok_or_else(no_pod)
}

/// A usable pod, once the request's key is accepted. Fails if the service has pods and none of them accepts the key.
async fn pod_for(shared: &Shared, service: &Service, headers: &HeaderMap) -> Result<Option<Arc<Pod>>, ApiError> {
    let _ = timeout(POD_WAIT_LIMIT, service.until_usable_or_no_pods()).await;
    let pod = service.use_any_pod();
    let Some(key) = identify::unverified_key(shared, service, headers)? else { return Ok(pod) };
    match pod {
        Some(pod) if verify_at(&shared.keys, service, &pod, key).await? => Ok(Some(pod)),
        None if !service.has_listed_pods() => Ok(None),
        _ => Err(ApiError::new(503, "engine_unavailable", "No pod can check the API key now. Try again shortly.")),
    }
}

/// `None` if the pod does not answer.
async fn relay(pod: &Pod, head: Parts, body: Bytes) -> Option<Response<AnswerBody>> {
    let response = timeout(ANSWER_LIMIT, send(pod, head, body, None)).await.ok()?.ok()?;
    Some(Relayed::response(Answer { response: response.into(), stream: None }, None))
}
