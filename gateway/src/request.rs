//! Reads a request, finds its service, and has its key checked.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout};
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_BODY_BYTES;
use weir_relay::api::json::{self, field};
use weir_protocol::priority::Priority;
use weir_relay::http::upload;
use weir_scaler::dispatch::{self, Prefix};

use crate::directory::Gateway;
use crate::keys;
use crate::room::{Held, Share};
use crate::service::Service;

/// What a waiting request takes beside its headers and body, mostly for its connection's buffers.
const OVERHEAD_BYTES: usize = 24 << 10;

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    model: Option<&'a RawValue>,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    prompt: Option<&'a RawValue>,
}

pub struct Admitted {
    pub service: Arc<Service>,
    pub body: Bytes,
    pub held: Held,
    pub arrived: Instant,
    pub summary: dispatch::Request,
}

/// It is the same whether the service does not exist or has opted out.
pub fn unknown_service() -> ApiError {
    let message = "No such service. Use its status.url, or write `model` as NAMESPACE/NAME.";
    ApiError::new(404, "model_not_found", message)
}

/// Without a `service`, the body's `model` names one.
pub async fn admit(
    gateway: &Gateway,
    service: Option<Arc<Service>>,
    headers: &HeaderMap,
    body: Incoming,
) -> Result<Admitted, ApiError> {
    let no_room = |service: &Service| {
        if unverified_key(service, headers) == Ok(None) {
            service.queue.refuse();
        }
        ApiError::no_room()
    };
    let mut held = service.as_ref().map_or(&gateway.unrouted, |service| share_of(service, headers)).nothing();
    let mut overhead =
        OVERHEAD_BYTES + headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
    let read = upload::read(body, MAX_BODY_BYTES, |bytes| held.grow(bytes + std::mem::take(&mut overhead))).await;
    let body = read.map_err(|error| service.as_deref().filter(|_| error.status == 429).map_or(error, no_room))?;
    let arrived = Instant::now();

    let fields: Fields<'_> = json::object(&body)?;
    let service = match service {
        Some(service) => service,
        None => {
            let model = field::<Cow<'_, str>>(fields.model, "model", "a string")?;
            let model =
                model.ok_or_else(|| ApiError::invalid_field("model", "must name a service, as NAMESPACE/NAME."))?;
            let service = gateway.get(&model).ok_or_else(unknown_service)?;
            held = held.move_to(share_of(&service, headers)).ok_or_else(|| no_room(&service))?;
            service
        }
    };
    let settings = service.settings();
    let summary = dispatch::Request {
        handicap: weir_relay::http::priority::of_request(headers, settings.max_priority)?.handicap(),
        bytes: json::prompt_bytes(&body),
        streamed: field(fields.stream, "stream", "true or false")? == Some(true),
        prefix: Prefix::of(fields.messages.or(fields.prompt).map_or(&[], |prompt| prompt.get().as_bytes())),
    };
    if let Some(key) = unverified_key(&service, headers)? {
        let verified = timeout(settings.max_wait.max(keys::CHECK_LIMIT), Box::pin(keys::verify(&service, key))).await;
        verified.map_err(|_| ApiError::queue_timeout(settings.max_wait))??;
        held = held.move_to(&service.share).ok_or_else(|| no_room(&service))?;
    }
    Ok(Admitted { service, body, held, arrived, summary })
}

/// The request's key, if it needs one and no sidecar has accepted it yet.
pub fn unverified_key<'a>(service: &Service, headers: &'a HeaderMap) -> Result<Option<&'a HeaderValue>, ApiError> {
    match headers.get(AUTHORIZATION) {
        _ if !service.settings().needs_key => Ok(None),
        None => Err(ApiError::invalid_key()),
        Some(key) => Ok((!service.keys.is_accepted(key)).then_some(key)),
    }
}

pub fn share_of<'a>(service: &'a Service, headers: &HeaderMap) -> &'a Arc<Share> {
    if unverified_key(service, headers) == Ok(None) { &service.share } else { &service.unverified_share }
}
