//! Errors in the form that OpenAI's and Anthropic's clients parse.

use std::time::Duration;

use serde_json::{Value, json};

use crate::health::Reason;

/// OpenAI's clients ignore a `Retry-After` above this.
const LONGEST_RETRY_AFTER_SECONDS: u32 = 60;
const QUOTA_CODE: &str = "insufficient_quota";

/// A refused or failed request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
    /// The request field at fault.
    pub param: Option<String>,
    /// How long a request that came now would wait, if that is known.
    pub expected_wait: Option<Duration>,
    /// Sending the request again at once would be useless or harmful.
    pub is_final: bool,
}

impl ApiError {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), param: None, expected_wait: None, is_final: false }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    pub fn invalid_field(param: &str, problem: impl std::fmt::Display) -> Self {
        Self { param: Some(param.to_owned()), ..Self::invalid(format!("`{param}` {problem}")) }
    }

    pub fn unknown_route() -> Self {
        Self::new(404, "unknown_route", "No such route. The OpenAI routes start with /v1/.")
    }

    pub fn wrong_method() -> Self {
        Self::new(405, "method_not_allowed", "This route does not take that method.")
    }

    pub fn body_too_large(limit: usize) -> Self {
        Self::new(413, "body_too_large", format!("The request body is larger than {limit} bytes."))
    }

    pub fn invalid_key() -> Self {
        Self::new(401, "invalid_api_key", "Send a valid API key as `Authorization: Bearer KEY`, or as `x-api-key`.")
    }

    /// A caller's tokens for the month are used up.
    pub fn out_of_quota(message: String, wait: Duration) -> Self {
        Self { expected_wait: Some(wait), is_final: true, ..Self::new(429, QUOTA_CODE, message) }
    }

    pub fn queue_full() -> Self {
        Self::new(429, "queue_full", "Every slot is busy and the queue is full. Try again shortly.")
    }

    pub fn no_room() -> Self {
        Self::new(429, "queue_full", "The queue holds as many bytes as it may. Try again shortly.")
    }

    /// For a flex request, with the code that OpenAI gives it.
    pub fn no_spare_capacity() -> Self {
        Self::new(429, "resource_unavailable", "No capacity is spare for a flex request. Try again later.")
    }

    pub fn queue_timeout(limit: Duration) -> Self {
        let message = format!("No slot came free within {} s. Try again shortly.", limit.as_secs_f64());
        Self::new(503, "queue_timeout", message)
    }

    /// Anyone who knows the service's name may get this, so it holds the reason and not the status's message.
    pub fn cannot_start(reason: Reason) -> Self {
        let message = format!("No pod of this service can start: {reason}. Its status has the details.");
        Self { expected_wait: Some(Duration::MAX), is_final: true, ..Self::new(503, "model_unavailable", message) }
    }

    pub fn cut_short() -> Self {
        Self::new(502, "engine_failed", "The engine stopped in the middle of the answer.")
    }

    /// The last event of a stream that has failed.
    pub fn event(&self) -> String {
        format!("data: {}\n\n", self.body())
    }

    #[must_use]
    pub fn with_wait(self, expected_wait: Option<Duration>) -> Self {
        Self { expected_wait, ..self }
    }

    /// The seconds of the `Retry-After` header, for errors that pass.
    pub fn retry_after(&self) -> Option<u32> {
        let seconds = self.expected_wait.unwrap_or_default().as_secs_f64().ceil() as u32;
        // Its wait is no estimate, and a client that came back sooner would only be refused again.
        let longest = if self.code == QUOTA_CODE { u32::MAX } else { LONGEST_RETRY_AFTER_SECONDS };
        let never_passes = self.is_final && self.expected_wait.is_none();
        (matches!(self.status, 429 | 503) && !never_passes).then(|| seconds.clamp(1, longest))
    }

    pub fn body(&self) -> Value {
        let kind = match self.status {
            401 => "authentication_error",
            429 => "rate_limit_error",
            400..=499 => "invalid_request_error",
            _ => "server_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }

    pub fn anthropic_body(&self) -> Value {
        let kind = match self.status {
            401 => "authentication_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            400..=499 => "invalid_request_error",
            503 => "overloaded_error",
            _ => "api_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": self.message, "code": self.code}})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_the_expected_wait_within_what_clients_heed() {
        let waits = [None, Some(0.0), Some(7.2), Some(1e9)].map(|seconds| seconds.map(Duration::from_secs_f64));
        assert_eq!(waits.map(|wait| ApiError::queue_full().with_wait(wait).retry_after()), [1, 1, 8, 60].map(Some));
    }

    #[test]
    fn a_bad_field_is_named_in_param_and_message() {
        let expected = json!({"error": {
            "message": "`n` must be 1", "type": "invalid_request_error", "param": "n", "code": "invalid_request",
        }});
        assert_eq!(ApiError::invalid_field("n", "must be 1").body(), expected);
    }
}
