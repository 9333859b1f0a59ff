//! Sends one request to one pod.

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use weir_protocol::offer::{OFFER_HEADER, Offer, REFUSAL_HEADER, Refusal};
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::events::{Event, EventFilter};
use weir_relay::api::format::Format;
use weir_relay::http::memory::Reservation;
use weir_relay::http::message::{is_stream, put_header, remove_unforwarded, take_header};
use weir_relay::http::upstream::{UpstreamBody, UpstreamError};
use weir_relay::http::whole::MAX_BUFFER_BYTES;

use crate::catalog::pod::Pod;

/// The events before a stream's first token may repeat a request's instructions and tools.
const MAX_BEGINNING_BYTES: usize = 1 << 20;

/// A pod's answer, of which the client has been sent nothing yet.
pub struct Answer {
    pub response: Box<Response<UpstreamBody>>,
    /// `None` unless it is a stream.
    pub stream: Option<Begun>,
}

pub struct Begun {
    pub format: &'static dyn Format,
    /// What has been read of the stream already.
    pub first: Bytes,
}

/// What came of one offer.
pub enum Attempt {
    Served(Answer),
    /// The engine has found fault with the request.
    Rejected(Answer),
    /// The engine has answered with an error of its own.
    Failed(Answer),
    /// The engine or the sidecar broke off before the first token.
    Died,
    /// No engine has begun on it.
    Refused(Refusal),
    /// The gateway has taken it back before the first token.
    Withdrawn,
}

/// A stream up to its first output, its first error or its end.
#[derive(Default)]
struct Beginning {
    bytes: Vec<u8>,
    error: Option<ErrorKind>,
}

/// `memory` is the request's own.
pub async fn attempt(
    pod: &Pod,
    format: &'static dyn Format,
    head: &Parts,
    body: &Bytes,
    offer: Offer,
    memory: &mut Reservation,
) -> Attempt {
    let mut response = match send(pod, head.clone(), body.clone(), Some(offer)).await {
        Ok(response) => Box::new(response),
        Err(UpstreamError::Unreachable) => return Attempt::Refused(Refusal::Unavailable),
        Err(UpstreamError::NoAnswer) => return Attempt::Died,
    };
    let refusal = take_header(response.headers_mut(), REFUSAL_HEADER);
    if refusal.is_some() || response.status() == StatusCode::BAD_GATEWAY {
        response.into_body().discard().await;
        return refusal.map_or(Attempt::Died, Attempt::Refused);
    }
    let beginning = if is_stream(&response) {
        read_beginning(format, response.body_mut(), memory).await
    } else {
        Some(Beginning { bytes: Vec::new(), error: ErrorKind::of_status(response.status().as_u16()) })
    };
    let Some(Beginning { bytes, error }) = beginning else { return Attempt::Died };
    let answer = Answer { stream: is_stream(&response).then(|| Begun { format, first: bytes.into() }), response };
    match error {
        None => Attempt::Served(answer),
        Some(ErrorKind::Invalid) => Attempt::Rejected(answer),
        Some(ErrorKind::Failed) => Attempt::Failed(answer),
        Some(ErrorKind::Full) => Attempt::Refused(Refusal::Full),
    }
}

/// The client gets nothing before this, so that a failure in the prefill can be retried. `None` if the stream broke.
async fn read_beginning(
    format: &'static dyn Format,
    stream: &mut UpstreamBody,
    memory: &mut Reservation,
) -> Option<Beginning> {
    let mut events = EventFilter::new(format, false);
    let mut beginning = Beginning::default();
    let mut has_begun = false;
    while !has_begun && beginning.error.is_none() && beginning.bytes.len() < MAX_BEGINNING_BYTES {
        let Some(frame) = stream.frame().await else { break };
        let piece = frame.ok()?.into_data().unwrap_or_default();
        beginning.bytes.extend_from_slice(&piece);
        let fits = beginning.bytes.len() <= MAX_BUFFER_BYTES || memory.grow(piece.len());
        events.feed(piece, |event| {
            match event {
                _ if has_begun || beginning.error.is_some() => {}
                Event::Data(reading) if reading.outputs == 0 => beginning.error = reading.error,
                _ => has_begun = true,
            }
            None
        });
        if !fits {
            break;
        }
    }
    // This event is the sidecar's, for a stream that the engine broke off.
    let is_cut = !has_begun && beginning.bytes.ends_with(format.cut_event().as_bytes());
    (!is_cut).then_some(beginning)
}

/// A route that takes no slot needs no `offer`.
pub async fn send(
    pod: &Pod,
    mut head: Parts,
    body: Bytes,
    offer: Option<Offer>,
) -> Result<Response<UpstreamBody>, UpstreamError> {
    remove_unforwarded(&mut head.headers);
    head.version = Version::HTTP_11;
    // No client sets its own seniority.
    match &offer {
        Some(offer) => put_header(&mut head.headers, OFFER_HEADER, offer),
        None => _ = head.headers.remove(OFFER_HEADER),
    }
    let mut response = pod.upstream.send(Request::from_parts(head, body.into())).await?;
    remove_unforwarded(response.headers_mut());
    Ok(response)
}
