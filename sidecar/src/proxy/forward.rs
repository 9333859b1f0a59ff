//! Takes one request to the engine and its answer back.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Incoming;
use weir_protocol::error::ApiError;

use super::answer::{self, Outcome};
use super::json;
use super::ledger::Arrival;
use super::priority::Priority;
use super::request::{self, RequestType, UsageForm};
use super::routes::Body;
use super::state::Proxy;
use super::stream::MeteredStream;
use super::ticket::Ticket;
use super::upstream::{UpstreamBody, UpstreamError};
use super::whole::Whole;

/// An unstreamed answer is held whole to read its `usage`. 2,048 embeddings of 3,072 numbers fit.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const CALLER: HeaderName = HeaderName::from_static("weir-caller");
const PRIORITY: HeaderName = HeaderName::from_static("weir-priority");
const EXTRA_USAGE: HeaderName = HeaderName::from_static("extra-usage");
const REQUEST_ID: HeaderName = HeaderName::from_static("weir-request-id");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
/// These describe one connection, or a body that the proxy may change.
static UNFORWARDED: [HeaderName; 8] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    header::TRANSFER_ENCODING,
    header::CONTENT_LENGTH,
    header::TE,
    header::UPGRADE,
    header::EXPECT,
    header::ACCEPT_ENCODING,
];

pub async fn inference(
    proxy: &Arc<Proxy>,
    kind: RequestType,
    request: Request<Incoming>,
) -> Result<Response<Body>, ApiError> {
    let (head, body) = request.into_parts();
    let header_caller = head.headers.get(CALLER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let read = proxy.uploads.read(body).await.and_then(|(body, held)| {
        Ok((request::inspect(&body)?, Priority::of_header(head.headers.get(PRIORITY), proxy.max_priority)?, held))
    });
    let (inspected, priority, held) = read.inspect_err(|error| {
        let no_room = error.status == 429;
        if no_room {
            proxy.ledger.lock().refuse(proxy.now());
        }
        proxy.metrics.series(header_caller.as_deref(), kind).turned_away(if no_room {
            Outcome::Rejected
        } else {
            Outcome::Error
        });
    })?;

    let series = proxy.metrics.series(inspected.caller.as_deref().or(header_caller.as_deref()), kind);
    let body_bytes = inspected.body.len().try_into().unwrap_or(u32::MAX);
    let arrival = Arrival { caller: series.caller.clone(), priority, streamed: inspected.streamed, body_bytes };
    let ticket = Ticket::acquire(proxy, series, arrival).await?;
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
    Ok(response)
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

fn is_stream(response: &Response<UpstreamBody>) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

fn remove_unforwarded(headers: &mut HeaderMap) {
    // There are few headers, and comparing them costs less than hashing each of these.
    while let Some(name) = headers.keys().find_map(|name| UNFORWARDED.iter().find(|unforwarded| *unforwarded == name)) {
        headers.remove(name);
    }
}
