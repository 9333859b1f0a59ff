//! Errors as HTTP answers.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use weir_protocol::error::ApiError;

pub fn engine_failed() -> ApiError {
    ApiError::new(500, "engine_failed", "The model failed while it was answering.")
}

pub struct Refusal(pub ApiError);

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, self.0.retry_after().map(|seconds| [(RETRY_AFTER, seconds)]), Json(self.0.body())).into_response()
    }
}
