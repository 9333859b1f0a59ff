//! What is known of a request's key before any sidecar is asked.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use weir_protocol::error::ApiError;
use weir_relay::http::memory::Budget;

use super::shared::Shared;
use crate::catalog::service::Service;

/// Whether the service needs no key, or a sidecar has accepted the request's.
pub fn is_allowed(shared: &Shared, service: &Service, headers: &HeaderMap) -> bool {
    shared.keys.allow(service, headers.get(AUTHORIZATION))
}

/// The request's key, if a sidecar has yet to accept it. Fails if one is needed and the request has none.
pub fn unverified_key<'a>(
    shared: &Shared,
    service: &Service,
    headers: &'a HeaderMap,
) -> Result<Option<&'a HeaderValue>, ApiError> {
    if is_allowed(shared, service, headers) {
        return Ok(None);
    }
    headers.get(AUTHORIZATION).map(Some).ok_or_else(ApiError::invalid_key)
}

/// The share of the memory that the request counts against.
pub fn share<'a>(shared: &Shared, service: &'a Service, headers: &HeaderMap) -> &'a Arc<Budget> {
    if is_allowed(shared, service, headers) { &service.share } else { &service.unverified_share }
}
