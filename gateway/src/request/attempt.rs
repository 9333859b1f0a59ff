//! Sends one request to one pod.

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{REFUSAL_HEADER, Refusal, TERMS_HEADER, Terms};
use weir_relay::api::answer::Outcome;
use weir_relay::api::events::{Event, EventFilter};
use weir_relay::http::message::{is_stream, put_header, remove_unforwarded, take_header};
use weir_relay::http::upstream::{UpstreamBody, UpstreamError};
use weir_relay::http::whole::MAX_BUFFER_BYTES;

use crate::catalog::pod::Pod;

/// What came of one offer.
pub enum Attempt {
    Answered {
        response: Box<Response<UpstreamBody>>,
        /// The beginning of a stream, which has been read already.
        first: Bytes,
    },
    /// No engine has seen it.
    Refused(Refusal),
    /// An engine may have begun on it, and the client has been sent nothing.
    Failed,
}

pub async fn attempt(pod: &Pod, head: &Parts, body: &Bytes, terms: Terms) -> Attempt {
    let mut response = match send(pod, head.clone(), body.clone(), Some(terms)).await {
        Ok(response) => response,
        Err(UpstreamError::Unreachable) => return Attempt::Refused(Refusal::Unavailable),
        Err(UpstreamError::NoAnswer) => return Attempt::Failed,
    };
    let refusal = take_header(response.headers_mut(), REFUSAL_HEADER);
    if refusal.is_some() || matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE) {
        response.into_body().discard().await;
        return refusal.map_or(Attempt::Failed, Attempt::Refused);
    }
    if !is_stream(&response) {
        return Attempt::Answered { response: response.into(), first: Bytes::new() };
    }
    match beginning(response.body_mut()).await {
        Some(first) => Attempt::Answered { response: response.into(), first },
        None => Attempt::Failed,
    }
}

/// A stream up to its first output or its end. The client gets nothing before that, so that a death in the prefill can
/// be retried. `None` if it broke.
async fn beginning(stream: &mut UpstreamBody) -> Option<Bytes> {
    let mut events = EventFilter::new(false);
    let mut bytes = Vec::new();
    let mut has_begun = false;
    let mut has_failed = false;
    while !has_begun && !has_failed && bytes.len() < MAX_BUFFER_BYTES {
        let Some(frame) = stream.frame().await else { break };
        let piece = frame.ok()?.into_data().unwrap_or_default();
        bytes.extend_from_slice(&piece);
        events.feed(piece, |event| {
            match event {
                Event::Data(reading) if reading.outputs == 0 => has_failed |= reading.outcome == Some(Outcome::Error),
                _ => has_begun = true,
            }
            None
        });
    }
    // Only the sidecar's error means that the stream broke. An error of the engine's own is its answer.
    if !has_begun && bytes.ends_with(ApiError::cut_short().event().as_bytes()) {
        return None;
    }
    Some(bytes.into())
}

/// Without `terms`, for a route that takes no slot.
pub async fn send(
    pod: &Pod,
    mut head: Parts,
    body: Bytes,
    terms: Option<Terms>,
) -> Result<Response<UpstreamBody>, UpstreamError> {
    remove_unforwarded(&mut head.headers);
    head.version = Version::HTTP_11;
    // No client sets its own seniority.
    head.headers.remove(TERMS_HEADER);
    if let Some(terms) = &terms {
        put_header(&mut head.headers, TERMS_HEADER, terms);
    }
    let mut response = pod.upstream.send(Request::from_parts(head, body.into())).await?;
    remove_unforwarded(response.headers_mut());
    Ok(response)
}
