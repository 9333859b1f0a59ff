//! Takes an inference request as far as its service's queue.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout};
use weir_protocol::error::ApiError;
use weir_relay::api::format::Format;
use weir_relay::http::memory::Reservation;
use weir_relay::http::{keys, priority};
use weir_scaler::route;

use super::shared::Shared;
use super::{identify, read, resolve};
use crate::callers::verify::{CHECK_LIMIT, verify};
use crate::catalog::service::Service;

/// Nearly every request is smaller than this.
const SMALL_BODY_BYTES: u64 = 256 << 10;

/// A request that is whole and well formed.
pub struct Admitted {
    pub service: Arc<Service>,
    pub format: &'static dyn Format,
    pub body: Bytes,
    pub memory: Reservation,
    pub arrived: Instant,
    pub summary: route::Request,
}

/// Without a `service`, the body's `model` names one.
pub async fn admit(
    shared: &Shared,
    format: &'static dyn Format,
    service: Option<Arc<Service>>,
    headers: &mut HeaderMap,
    body: Incoming,
) -> Result<Admitted, ApiError> {
    let is_small = body.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BODY_BYTES);
    let mut memory = match &service {
        Some(service) => identify::share(shared, service, headers).reservation(),
        None if is_small => shared.catalog.small_unresolved_share.reservation(),
        None => shared.catalog.large_unresolved_share.reservation(),
    };
    let body = match (read::body(headers, body, &mut memory).await, &service) {
        (Err(error), Some(service)) if error.status == 429 => return Err(out_of_memory(shared, service, headers)),
        (body, _) => body?,
    };
    let arrived = Instant::now();

    let asked = format.read_request(headers, &body)?;
    format.label_body(headers);
    let service = match service {
        Some(service) => service,
        None => {
            let service = resolve::by_model(shared, asked.model.as_deref())?;
            // Such a client sends one key to every model, and no team's engine may learn the key to another's.
            if service.key_epoch().is_none() {
                keys::take(headers);
            }
            let share = identify::share(shared, &service, headers);
            memory = memory.move_to(share).ok_or_else(|| out_of_memory(shared, &service, headers))?;
            service
        }
    };
    let priority = priority::of_request(headers, service.queue_settings().max_priority)?;
    let summary = read::summary(&asked, priority);
    Ok(Admitted { service, format, body, memory, arrived, summary })
}

/// Returns once the request has any key that it needs. That may take until a pod has started.
pub async fn authorize(shared: &Shared, headers: &HeaderMap, admitted: Admitted) -> Result<Admitted, ApiError> {
    let service = &admitted.service;
    let Some(key) = identify::unverified_key(shared, service, headers)? else { return Ok(admitted) };
    let max_wait = service.queue_settings().max_wait;
    let verified = timeout(max_wait.max(CHECK_LIMIT), Box::pin(verify(&shared.keys, service, key))).await;
    verified.map_err(|_| ApiError::queue_timeout(max_wait))??;
    let memory = admitted.memory.move_to(&service.share).ok_or_else(|| out_of_memory(shared, service, headers))?;
    Ok(Admitted { memory, ..admitted })
}

/// The answer to a request that does not fit. It counts as demand, unless its key is unverified.
fn out_of_memory(shared: &Shared, service: &Service, headers: &HeaderMap) -> ApiError {
    if identify::is_allowed(shared, service, headers) {
        service.queue.count_refusal();
    }
    ApiError::no_room()
}
