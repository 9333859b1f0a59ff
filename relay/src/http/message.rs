//! The headers of requests and answers.

use http::header::{self, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weir_protocol::error::ApiError;

use super::body::AnswerBody;

/// These describe one connection, or a body that the proxy may change. Told an origin, an engine would admit any page.
fn is_unforwarded(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "connection"
            | "keep-alive"
            | "transfer-encoding"
            | "content-length"
            | "te"
            | "upgrade"
            | "expect"
            | "accept-encoding"
            | "origin"
    )
}

pub fn json_response(body: &Value) -> Response<AnswerBody> {
    let mut response = Response::new(AnswerBody::whole(body.to_string()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn error_response(error: &ApiError) -> Response<AnswerBody> {
    error_response_with(error, &error.body())
}

pub fn error_response_with(error: &ApiError, body: &Value) -> Response<AnswerBody> {
    let mut response = json_response(body);
    *response.status_mut() = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if let Some(seconds) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    if error.is_final {
        forbid_retries(response.headers_mut());
    }
    response
}

/// OpenAI's and Anthropic's clients obey this header. Without it they send a failed request twice more.
pub fn forbid_retries(headers: &mut HeaderMap) {
    headers.insert("x-should-retry", HeaderValue::from_static("false"));
}

/// Makes an nginx in front pass each event on as it comes.
pub fn forbid_buffering(headers: &mut HeaderMap) {
    headers.insert(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
}

pub fn is_stream<Body>(response: &Response<Body>) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

pub fn remove_unforwarded(headers: &mut HeaderMap) {
    // There are few headers, and comparing them costs less than hashing each of those names.
    while let Some(name) = headers.keys().find(|name| is_unforwarded(name)).cloned() {
        headers.remove(name);
    }
}

/// Sets one of the headers, written in JSON, that a gateway and a sidecar tell each other.
#[inline]
pub fn put_header(headers: &mut HeaderMap, name: &'static str, value: &impl Serialize) {
    const USUAL_BYTES: usize = 320;
    let mut text = Vec::with_capacity(USUAL_BYTES);
    if serde_json::to_writer(&mut text, value).is_ok()
        && let Ok(value) = HeaderValue::from_bytes(&text)
    {
        headers.insert(HeaderName::from_static(name), value);
    }
}

#[inline]
pub fn take_header<T: DeserializeOwned>(headers: &mut HeaderMap, name: &'static str) -> Option<T> {
    serde_json::from_slice(headers.remove(HeaderName::from_static(name))?.as_bytes()).ok()
}
