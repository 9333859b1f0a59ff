//! The `Weir-Priority` header.

use http::{HeaderMap, HeaderName};
use weir_protocol::error::ApiError;
use weir_protocol::priority::Priority;

pub const HEADER: HeaderName = HeaderName::from_static("weir-priority");

/// A header above `highest` gets `highest`.
pub fn of_request(headers: &HeaderMap, highest: Priority) -> Result<Priority, ApiError> {
    let Some(header) = headers.get(HEADER) else { return Ok(Priority::Normal.min(highest)) };
    let asked: Result<Priority, _> = header.to_str().unwrap_or_default().parse();
    let asked = asked.map_err(|_| ApiError::invalid("Weir-Priority must be low, normal or high."))?;
    Ok(asked.min(highest))
}
