//! Offers one request to pods until one answers it.

use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either};
use tokio::time::Instant;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PACE_HEADER, REFUSAL_HEADER, Refusal, TERMS_HEADER, Terms};
use weir_relay::api::answer::Outcome;
use weir_relay::api::events::{Event, EventFilter};
use weir_relay::http::message::{is_stream, put_header, remove_unforwarded, take_header};
use weir_relay::http::upstream::{Upstream, UpstreamBody, UpstreamError};
use weir_relay::http::whole::MAX_BUFFER_BYTES;

use crate::directory::Gateway;
use crate::request::Admitted;
use crate::routes::Body;
use crate::service::Service;
use crate::stream::Relayed;

/// The request itself may be what kills its engines, so it is not given to them all.
const MOST_FAILURES: u32 = 3;
const UNQUEUED_LIMIT: Duration = Duration::from_secs(10);

enum Attempt {
    /// With the beginning of a stream.
    Answered(Box<Response<UpstreamBody>>, Bytes),
    /// No engine has seen it.
    Refused(Refusal),
    /// An engine may have begun on it, and the client has been sent nothing.
    Failed,
}

pub async fn inference(gateway: &Gateway, head: &Parts, admitted: Admitted) -> Result<Response<Body>, ApiError> {
    // The body is kept for another try, and counts against the room, until the answer begins.
    let Admitted { service, body, held: _held, arrived, summary } = admitted;
    let (mut place, mut failures) = (service.queue.enter(arrived, summary)?, 0);
    let mut max_wait = service.settings().max_wait;
    loop {
        let offer = place.turn(arrived, max_wait).await?;
        let offered = Instant::now();
        let attempt = match service.pod(offer.pod) {
            // Boxed, so that a request that waits is small.
            Some(pod) => Box::pin(attempt(&pod, head, &body, offer.terms)).await,
            None => Attempt::Refused(Refusal::Unavailable),
        };
        match attempt {
            Attempt::Answered(mut response, first) => {
                take_header(response.headers_mut(), PACE_HEADER).into_iter().for_each(|pace| place.learn_pace(pace));
                if response.status() == StatusCode::UNAUTHORIZED {
                    head.headers.get(AUTHORIZATION).into_iter().for_each(|key| service.keys.forget(key));
                }
                return Ok(Relayed::response(*response, first, Some(place)).map(Either::Right));
            }
            // There may always be another offer to make, and so never a wait to time out.
            Attempt::Refused(_) if arrived.elapsed() > max_wait => return Err(place.time_out(max_wait)),
            Attempt::Refused(refusal) => {
                gateway.metrics.refused_offers.inc();
                place.refused(refusal);
            }
            Attempt::Failed if failures + 1 == MOST_FAILURES => {
                return Err(ApiError::new(
                    502,
                    "engine_failed",
                    format!("{MOST_FAILURES} engines in turn failed to answer this request."),
                ));
            }
            Attempt::Failed => {
                // Its time on that pod was no wait.
                (failures, max_wait) = (failures + 1, max_wait + offered.elapsed());
                gateway.metrics.retries.inc();
                place.refused(Refusal::Unavailable);
            }
        }
    }
}

async fn attempt(pod: &Upstream, head: &Parts, body: &Bytes, terms: Terms) -> Attempt {
    let mut response = match send(pod, head.clone(), body.clone(), Some(terms)).await {
        Ok(response) => response,
        Err(UpstreamError::Unreachable) => return Attempt::Refused(Refusal::Unavailable),
        Err(UpstreamError::NoAnswer) => return Attempt::Failed,
    };
    let refusal = take_header(response.headers_mut(), REFUSAL_HEADER);
    if refusal.is_some() || matches!(response.status(), StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE) {
        response.into_body().discard().await;
        return refusal.map_or(Attempt::Failed, Attempt::Refused);
    } else if !is_stream(&response) {
        return Attempt::Answered(response.into(), Bytes::new());
    }
    match beginning(response.body_mut()).await {
        Some(first) => Attempt::Answered(response.into(), first),
        None => Attempt::Failed,
    }
}

/// A stream up to its first output or its end. The client gets nothing before that, so that a death in the prefill can
/// be retried. `None` if it broke.
async fn beginning(stream: &mut UpstreamBody) -> Option<Bytes> {
    let (mut events, mut bytes, mut has_begun, mut has_failed) = (EventFilter::new(false), Vec::new(), false, false);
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
    // An error of the engine's own is its answer.
    (has_begun || !bytes.ends_with(ApiError::cut_short().event().as_bytes())).then(|| bytes.into())
}

/// For a route that takes no slot. `None` if no pod answers.
pub async fn unqueued(service: &Service, head: Parts, body: Bytes) -> Option<Response<Body>> {
    let pod = service.any_pod()?;
    let response = tokio::time::timeout(UNQUEUED_LIMIT, send(&pod, head, body, None)).await.ok()?.ok()?;
    Some(Relayed::response(response, Bytes::new(), None).map(Either::Right))
}

async fn send(
    pod: &Upstream,
    mut head: Parts,
    body: Bytes,
    terms: Option<Terms>,
) -> Result<Response<UpstreamBody>, UpstreamError> {
    remove_unforwarded(&mut head.headers);
    head.version = Version::HTTP_11;
    // No client sets its own seniority.
    head.headers.remove(TERMS_HEADER);
    terms.iter().for_each(|terms| put_header(&mut head.headers, TERMS_HEADER, terms));
    let mut response = pod.send(Request::from_parts(head, body.into())).await?;
    remove_unforwarded(response.headers_mut());
    Ok(response)
}
