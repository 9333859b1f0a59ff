//! The routes that take no slot and wake no pod: the lists of models, and the tokenizer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Response};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::time::timeout;
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::http::body::AnswerBody;
use weir_relay::http::message::json_response;
use weir_relay::http::upload;

use super::attempt::{Answer, send};
use super::identify;
use super::shared::Shared;
use super::stream::Relayed;
use crate::callers::verify::verify_at;
use crate::catalog::pod::Pod;
use crate::catalog::service::Service;

/// The longest wait for a listed pod to become usable.
const POD_WAIT_LIMIT: Duration = Duration::from_secs(3);
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Every service that needs no key.
pub fn all_models(shared: &Shared) -> Response<AnswerBody> {
    let services = shared.catalog.all();
    let open = services.iter().filter(|service| service.key_epoch().is_none());
    model_list(open.map(|service| &*service.name))
}

/// The engine's list, or else the service's name.
pub async fn models(shared: &Shared, service: &Service, head: Parts) -> Result<Response<AnswerBody>, ApiError> {
    identify::unverified_key(shared, service, &head.headers)?;
    let answer = match pod_for(shared, service, &head.headers).await? {
        Some(pod) => relay(&pod, head, Bytes::new()).await,
        None => None,
    };
    Ok(answer.unwrap_or_else(|| model_list([&*service.name])))
}

pub async fn tokenizer(
    shared: &Shared,
    service: &Service,
    head: Parts,
    body: Incoming,
) -> Result<Response<AnswerBody>, ApiError> {
    identify::unverified_key(shared, service, &head.headers)?;
    let mut memory = identify::share(shared, service, &head.headers).reservation();
    let body = upload::read(body, MAX_TOKENIZER_BODY_BYTES, |bytes| memory.grow(bytes)).await?;
    let no_pod = || ApiError::new(503, "engine_unavailable", "No pod is ready, and the tokenizer wakes none.");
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
    Some(Relayed::response(Answer { response: response.into(), first: Bytes::new() }, None))
}

fn model_list<'a>(names: impl IntoIterator<Item = &'a str>) -> Response<AnswerBody> {
    let model = |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "weir"});
    let models: Vec<Value> = names.into_iter().map(model).collect();
    json_response(&json!({"object": "list", "data": models}))
}
