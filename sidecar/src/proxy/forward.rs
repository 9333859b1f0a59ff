//! Takes one request to the engine and its answer back.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Incoming;
use tokio::sync::{Semaphore, SemaphorePermit};
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PACE_HEADER, REFUSAL_HEADER, Refusal, TERMS_HEADER, Terms};
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::api::answer::{self, Outcome};
use weir_relay::api::json;
use weir_relay::http::message::{RequestType, error_response, is_stream, put_header, remove_unforwarded, take_header};
use weir_protocol::priority::Priority;
use weir_relay::http::upload;
use weir_relay::http::upstream::{UpstreamBody, UpstreamError};
use weir_relay::http::whole::Whole;

use super::ledger::Arrival;
use super::request::{self, UsageForm};
use super::routes::Body;
use super::state::Proxy;
use super::stream::MeteredStream;
use super::ticket::{Denial, Ticket};

/// An unstreamed answer is held whole to read its `usage`. 2,048 embeddings of 3,072 numbers fit.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const CALLER: HeaderName = HeaderName::from_static("weir-caller");
const EXTRA_USAGE: HeaderName = HeaderName::from_static("extra-usage");
const REQUEST_ID: HeaderName = HeaderName::from_static("weir-request-id");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

pub async fn inference(
    proxy: &Arc<Proxy>,
    kind: RequestType,
    request: Request<Incoming>,
) -> Result<Response<Body>, ApiError> {
    let (mut head, body) = request.into_parts();
    let offer: Option<Terms> = take_header(&mut head.headers, TERMS_HEADER);
    let header_caller = head.headers.get(CALLER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let (room, mut held) = (if offer.is_some() { &proxy.room_for_offers } else { &proxy.room }, None);
    let read = upload::read(body, proxy.max_body_bytes, |bytes| take_room(room, &mut held, bytes)).await;
    let read =
        read.and_then(|body| Ok((request::inspect(&body)?, weir_relay::http::priority::of_request(&head.headers, proxy.max_priority)?)));
    let (inspected, priority) = match read {
        Ok(read) => read,
        Err(error) if error.status == 429 && offer.is_some() => return Ok(refused(Refusal::Full)),
        Err(error) => {
            let outcome = if error.status == 429 { Outcome::Rejected } else { Outcome::Error };
            if outcome == Outcome::Rejected {
                proxy.ledger.lock().refuse(proxy.now());
            }
            proxy.metrics.series(header_caller.as_deref(), kind).turned_away(outcome);
            return Err(error);
        }
    };

    let series = proxy.metrics.series(inspected.caller.as_deref().or(header_caller.as_deref()), kind);
    let body_bytes = json::prompt_bytes(&inspected.body);
    let arrival = Arrival { caller: series.caller.clone(), priority, streamed: inspected.streamed, body_bytes, offer };
    let ticket = match Ticket::acquire(proxy, series, arrival).await {
        Ok(ticket) => ticket,
        Err(Denial::Error(error)) => return Err(error),
        Err(Denial::Refusal(refusal)) => return Ok(refused(refusal)),
    };
    drop(held);

    let id = ticket.id;
    let usage = if wants_timings(&head.headers) { UsageForm::WithTimings } else { inspected.usage };
    let mut response = match send(proxy, head, inspected.body).await {
        Ok(mut response) if is_stream(&response) => {
            response.headers_mut().insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
            response.map(|events| Either::Right(MeteredStream::new(events, usage, ticket)))
        }
        sent => whole_answer(sent, usage, ticket).await?,
    };
    response.headers_mut().insert(REQUEST_ID, id.into());
    if let Some(pace) = offer.and_then(|_| proxy.ledger.lock().seconds_per_byte()) {
        put_header(response.headers_mut(), PACE_HEADER, &pace);
    }
    Ok(response)
}

fn refused(refusal: Refusal) -> Response<Body> {
    let mut response = error_response(&ApiError::queue_full());
    put_header(response.headers_mut(), REFUSAL_HEADER, &refusal);
    response
}

async fn whole_answer(
    sent: Result<Response<UpstreamBody>, ApiError>,
    usage: UsageForm,
    mut ticket: Ticket,
) -> Result<Response<Body>, ApiError> {
    let (head, mut body) = match async { collect(sent?).await }.await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            ticket.fail();
            return Err(error);
        }
    };
    if head.status.is_success() {
        let reading = answer::read(&body);
        ticket.answered(&reading);
        if let Some((_, counts)) = reading.usage.filter(|_| usage == UsageForm::WithTimings) {
            body = json::replace(&body, json::span(&body, counts), &ticket.with_timings(counts.get())).into();
        }
    } else if head.status.is_client_error() {
        ticket.found_invalid();
    }
    ticket.end(if head.status.is_success() { Outcome::Stop } else { Outcome::Error });
    Ok(Response::from_parts(head, Either::Left(Whole::from(body))))
}

fn wants_timings(headers: &HeaderMap) -> bool {
    let is_off = |value: &HeaderValue| {
        ["", "false", "0"].iter().any(|off| value.as_bytes().eq_ignore_ascii_case(off.as_bytes()))
    };
    !headers.get(EXTRA_USAGE).is_none_or(is_off)
}

/// For a route that takes no slot.
pub async fn unmetered(proxy: &Proxy, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
    let response = send(proxy, request.into_parts().0, Bytes::new()).await?;
    Ok(collect(response).await?.map(|bytes| Either::Left(Whole::from(bytes))))
}

/// It takes no slot, so only the room that its body holds bounds it.
pub async fn tokenizer(
    proxy: &Proxy,
    route: &'static str,
    request: Request<Incoming>,
) -> Result<Response<Body>, ApiError> {
    let ((mut head, body), mut held) = (request.into_parts(), None);
    head.uri = Uri::from_static(route);
    let body = upload::read(body, MAX_TOKENIZER_BODY_BYTES, |bytes| take_room(&proxy.room, &mut held, bytes)).await?;
    Ok(collect(send(proxy, head, body).await?).await?.map(|bytes| Either::Left(Whole::from(bytes))))
}

fn take_room<'a>(room: &'a Semaphore, held: &mut Option<SemaphorePermit<'a>>, bytes: usize) -> bool {
    let Some(more) = bytes.try_into().ok().and_then(|bytes| room.try_acquire_many(bytes).ok()) else { return false };
    match held {
        None => *held = Some(more),
        Some(held) => held.merge(more),
    }
    true
}

async fn send(proxy: &Proxy, mut head: Parts, body: Bytes) -> Result<Response<UpstreamBody>, ApiError> {
    remove_unforwarded(&mut head.headers);
    head.version = http::Version::HTTP_11;
    if let Some(path) = head.uri.authority().and(head.uri.path_and_query()) {
        head.uri = path.clone().into();
    }
    let mut response =
        proxy.engine.send(Request::from_parts(head, body.into())).await.map_err(|error| match error {
            UpstreamError::Unreachable => {
                ApiError::new(503, "engine_unavailable", "The engine is not running. Try again shortly.")
            }
            UpstreamError::NoAnswer => {
                ApiError::new(502, "engine_failed", "The engine closed the connection without an answer.")
            }
        })?;
    remove_unforwarded(response.headers_mut());
    *response.version_mut() = http::Version::HTTP_11;
    Ok(response)
}

async fn collect(response: Response<UpstreamBody>) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    let body = body
        .map_err(|error| ApiError::new(502, "engine_failed", format!("Cannot read the engine's answer: {error}.")))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
