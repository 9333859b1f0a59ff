//! Errors as HTTP answers.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use weir_protocol::error::ApiError;

pub fn engine_failed() -> ApiError {
    ApiError::new(500, "engine_failed", "The model failed while it was answering.")
}

pub fn refusal(error: &ApiError, body: Value) -> Response {
    let status = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, error.retry_after().map(|seconds| [(RETRY_AFTER, seconds)]), Json(body)).into_response()
}

/// In OpenAI's form.
pub struct Refusal(pub ApiError);

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        refusal(&self.0, self.0.body())
    }
}
