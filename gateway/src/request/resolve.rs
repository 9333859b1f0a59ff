//! Finds the service that a request is for.

use std::borrow::Cow;
use std::sync::Arc;

use weir_protocol::error::ApiError;
use weir_relay::api::json::field;

use super::read::Fields;
use super::shared::Shared;
use crate::catalog::error::unknown_service;
use crate::catalog::service::Service;

pub fn by_name(shared: &Shared, name: &str) -> Result<Arc<Service>, ApiError> {
    shared.catalog.get(name).ok_or_else(unknown_service)
}

pub fn by_model(shared: &Shared, fields: &Fields<'_>) -> Result<Arc<Service>, ApiError> {
    match field::<Cow<'_, str>>(fields.model, "model", "a string")? {
        Some(model) => by_name(shared, &model),
        None => Err(ApiError::invalid_field("model", "must name a service, as NAMESPACE/NAME.")),
    }
}
