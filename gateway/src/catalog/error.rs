//! The answer for a service that is not in the catalog.

use weir_protocol::error::ApiError;

/// It is the same whether the service does not exist or has opted out.
pub fn unknown_service() -> ApiError {
    let message = "No such service. Use its status.url, or write `model` as NAMESPACE/NAME.";
    ApiError::new(404, "model_not_found", message)
}
