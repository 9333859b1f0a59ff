//! Finds the service that a request is for.

use std::sync::Arc;

use weir_protocol::error::ApiError;

use super::shared::Shared;
use crate::catalog::error::unknown_service;
use crate::catalog::service::Service;

pub fn by_name(shared: &Shared, name: &str) -> Result<Arc<Service>, ApiError> {
    shared.catalog.get(name).ok_or_else(unknown_service)
}

/// Clients that were made for Ollama add a tag, such as `:latest`. No service's name has a colon.
pub fn by_model(shared: &Shared, model: Option<&str>) -> Result<Arc<Service>, ApiError> {
    let model = model.ok_or_else(|| ApiError::invalid_field("model", "must name a service, as NAMESPACE/NAME."))?;
    by_name(shared, model.split_once(':').map_or(model, |(name, _tag)| name))
}
