//! What is known of a request's key before any sidecar is asked.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use weir_protocol::error::ApiError;
use weir_protocol::offer::Sponsor;
use weir_relay::http::keys;
use weir_relay::http::memory::Budget;

use super::shared::Shared;
use crate::callers::caller::Caller;
use crate::callers::directory::Found;
use crate::catalog::service::Service;
use crate::trail::Trail;

/// Who has sent a request.
#[derive(Clone)]
pub enum Client {
    Caller(Arc<Caller>),
    /// Its key may be from a service's Secret, or meant for an engine.
    OtherKey,
    NoKey,
}

impl Client {
    /// A Caller's key is taken out of `headers`, so that no tenant's pod ever sees it.
    pub fn of(shared: &Shared, headers: &mut HeaderMap, trail: &Trail) -> Result<Self, ApiError> {
        if !headers.contains_key(AUTHORIZATION) {
            return Ok(Self::NoKey);
        }
        if shared.callers.is_empty() {
            return Ok(Self::OtherKey);
        }
        let found = keys::all(headers).map(|key| shared.callers.find(key, Timestamp::now())).find(Found::is_known);
        match found.unwrap_or(Found::Nobody) {
            Found::Caller(caller) => {
                trail.note(|facts| facts.caller = Some(caller.sponsor.name.clone()));
                keys::take(headers);
                Ok(Self::Caller(caller))
            }
            Found::Expired(caller) => {
                trail.note(|facts| facts.caller = Some(caller.sponsor.name.clone()));
                Err(ApiError { message: "This API key has expired.".into(), ..ApiError::invalid_key() })
            }
            Found::Nobody => Ok(Self::OtherKey),
        }
    }

    pub fn caller(&self) -> Option<&Arc<Caller>> {
        if let Self::Caller(caller) = self { Some(caller) } else { None }
    }

    pub fn sponsor(&self) -> Option<&Sponsor> {
        self.caller().map(|caller| &caller.sponsor)
    }

    /// Whether it may use the service, which it knows as `name`, without any pod's word.
    pub fn is_entitled(&self, service: &Service, name: &str) -> bool {
        self.caller().is_some_and(|caller| caller.spec.may_use(name)) || service.is_open()
    }

    /// The same, or else a pod may yet accept its key.
    pub fn may_try(&self, service: &Service, name: &str) -> bool {
        self.is_entitled(service, name) || (matches!(self, Self::OtherKey) && service.has_secret())
    }

    /// The request's key, if a sidecar has yet to accept it. Fails if one is needed and the request has none.
    pub fn unverified_key<'a>(
        &self,
        shared: &Shared,
        service: &Service,
        headers: &'a HeaderMap,
    ) -> Result<Option<&'a HeaderValue>, ApiError> {
        if self.is_verified(shared, service, headers) {
            return Ok(None);
        }
        headers.get(AUTHORIZATION).map(Some).ok_or_else(ApiError::invalid_key)
    }

    /// For a service that it [may try](Self::may_try).
    pub fn is_verified(&self, shared: &Shared, service: &Service, headers: &HeaderMap) -> bool {
        self.caller().is_some() || shared.keys.allow(service, headers.get(AUTHORIZATION))
    }

    /// The share of the memory that the request counts against.
    pub fn memory<'a>(&'a self, shared: &Shared, service: &'a Service, headers: &HeaderMap) -> &'a Arc<Budget> {
        match self.caller() {
            Some(caller) => &caller.memory,
            None if self.is_verified(shared, service, headers) => &service.share,
            None => &service.unverified_share,
        }
    }
}
