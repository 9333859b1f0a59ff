//! Takes one request to the engine and its answer back.

use std::time::Duration;

use bytes::Bytes;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Either, Limited};
use hyper::body::Incoming;
use tokio::time::{Instant, sleep};
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PACE_HEADER, REFUSAL_HEADER, Refusal, TERMS_HEADER, Terms};
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::api::answer::{self, Outcome};
use weir_relay::api::errors::ErrorKind;
use weir_relay::api::routes::RequestType;
use weir_relay::api::{json, prompt};
use weir_relay::http::message::{error_response, is_stream, put_header, remove_unforwarded, take_header};
use weir_relay::http::upstream::{UpstreamBody, UpstreamError};
use weir_relay::http::whole::Whole;
use weir_relay::http::{priority, upload};

use super::request::{self, UsageForm};
use super::state::Proxy;
use super::stream::{AnswerBody, MeteredStream};
use super::ticket::{Denial, Ticket};
use crate::proxy::config::live::LiveSettings;
use crate::proxy::slots::ledger::Arrival;

/// An unstreamed answer is held whole to read its `usage`. 2,048 embeddings of 3,072 numbers fit.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// A larger body is not kept for a second try, since that would be until the whole answer has come.
const MAX_KEPT_BODY_BYTES: usize = 1 << 20;
/// The pause before a request is sent again to an engine that was full. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const CALLER: HeaderName = HeaderName::from_static("weir-caller");
const EXTRA_USAGE: HeaderName = HeaderName::from_static("extra-usage");
const REQUEST_ID: HeaderName = HeaderName::from_static("weir-request-id");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// Waits for a slot, and passes on the engine's answer.
pub async fn inference(
    proxy: &Proxy,
    settings: &LiveSettings,
    kind: RequestType,
    request: Request<Incoming>,
) -> Result<Response<AnswerBody>, ApiError> {
    let (mut head, body) = request.into_parts();
    let offer: Option<Terms> = take_header(&mut head.headers, TERMS_HEADER);
    let header_caller = head.headers.get(CALLER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let budget = if offer.is_some() { &proxy.offered_bodies } else { &proxy.direct_bodies };
    let mut reservation = budget.reservation();
    let read = upload::read(body, proxy.max_body_bytes, |bytes| reservation.grow(bytes)).await.and_then(|body| {
        let inspected = request::inspect(&body)?;
        let priority = priority::of_request(&head.headers, settings.max_priority)?;
        Ok((inspected, priority))
    });
    let (inspected, priority) = match read {
        Ok(read) => read,
        Err(error) if error.status == 429 && offer.is_some() => return Ok(refused(Refusal::Full)),
        Err(error) => {
            count_unread(proxy, header_caller.as_deref(), kind, &error);
            return Err(error);
        }
    };

    let series = proxy.metrics.requests.series(inspected.caller.as_deref().or(header_caller.as_deref()), kind);
    let body_bytes = prompt::bytes(&inspected.body);
    let arrival = Arrival { caller: series.caller.clone(), priority, streamed: inspected.streamed, body_bytes, offer };
    let deadline = Instant::now() + settings.max_wait;
    let ticket = match Ticket::acquire(proxy, settings, series, arrival).await {
        Ok(ticket) => ticket,
        Err(Denial::Error(error)) => return Err(error),
        Err(Denial::Refusal(refusal)) => return Ok(refused(refusal)),
    };
    drop(reservation);

    let id = ticket.id;
    let usage = if wants_timings(&head.headers) { UsageForm::WithTimings } else { inspected.usage };
    // An offer waits at its gateway, where it may go to another pod.
    let sent = send_until_taken(proxy, head, inspected.body, offer.is_none().then_some(deadline)).await;
    let mut response = match sent {
        Err(error) if error.status == 503 && offer.is_some() => {
            ticket.fail(ErrorKind::Failed);
            return Ok(refused(Refusal::Unavailable));
        }
        Ok(mut response) if is_stream(&response) => {
            response.headers_mut().insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
            response.map(|events| Either::Right(MeteredStream::new(events, usage, ticket)))
        }
        sent => whole_answer(sent, usage, ticket).await?,
    };
    response.headers_mut().insert(REQUEST_ID, id.into());
    if offer.is_some()
        && let Some(pace) = proxy.pod.ledger.lock().seconds_per_byte()
    {
        put_header(response.headers_mut(), PACE_HEADER, &pace);
    }
    Ok(response)
}

/// Counts a request whose body or headers were not accepted.
fn count_unread(proxy: &Proxy, caller: Option<&str>, kind: RequestType, error: &ApiError) {
    let series = proxy.metrics.requests.series(caller, kind);
    if error.status == 429 {
        proxy.pod.ledger.lock().refuse(proxy.pod.now());
        series.turned_away(Outcome::Rejected);
    } else {
        series.turned_away(Outcome::Error);
    }
}

fn refused(refusal: Refusal) -> Response<AnswerBody> {
    let mut response = error_response(&ApiError::queue_full());
    put_header(response.headers_mut(), REFUSAL_HEADER, &refusal);
    response
}

async fn whole_answer(
    sent: Result<Response<UpstreamBody>, ApiError>,
    usage: UsageForm,
    mut ticket: Ticket,
) -> Result<Response<AnswerBody>, ApiError> {
    let (head, mut body) = match async { collect(sent?).await }.await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            ticket.fail(ErrorKind::Failed);
            return Err(error);
        }
    };
    if let Some(error) = ErrorKind::of_status(head.status.as_u16()) {
        ticket.fail(error);
    } else {
        let reading = answer::read(&body);
        ticket.answered(&reading);
        if let Some((_, counts)) = reading.usage.filter(|_| usage == UsageForm::WithTimings) {
            body = json::replace(&body, json::span(&body, counts), &ticket.with_timings(counts.get())).into();
        }
        ticket.end(Outcome::Stop);
    }
    Ok(Response::from_parts(head, Either::Left(Whole::from(body))))
}

fn wants_timings(headers: &HeaderMap) -> bool {
    let is_off = |value: &HeaderValue| {
        ["", "false", "0"].iter().any(|off| value.as_bytes().eq_ignore_ascii_case(off.as_bytes()))
    };
    !headers.get(EXTRA_USAGE).is_none_or(is_off)
}

/// Passes on a request that has no body and takes no slot.
pub async fn unmetered(proxy: &Proxy, request: Request<Incoming>) -> Result<Response<AnswerBody>, ApiError> {
    let response = send(proxy, request.into_parts().0, Bytes::new()).await?;
    Ok(collect(response).await?.map(|bytes| Either::Left(Whole::from(bytes))))
}

/// Passes on a request to the tokenizer. It takes no slot, so only the budget for bodies bounds it.
pub async fn tokenizer(
    proxy: &Proxy,
    route: &'static str,
    request: Request<Incoming>,
) -> Result<Response<AnswerBody>, ApiError> {
    let (mut head, body) = request.into_parts();
    head.uri = Uri::from_static(route);
    let mut reservation = proxy.direct_bodies.reservation();
    let body = upload::read(body, MAX_TOKENIZER_BODY_BYTES, |bytes| reservation.grow(bytes)).await?;
    let response = send(proxy, head, body).await?;
    Ok(collect(response).await?.map(|bytes| Either::Left(Whole::from(bytes))))
}

/// Sends the request again for as long as the engine says that it is full, until the deadline.
async fn send_until_taken(
    proxy: &Proxy,
    head: Parts,
    body: Bytes,
    deadline: Option<Instant>,
) -> Result<Response<UpstreamBody>, ApiError> {
    let mut pause = FIRST_PAUSE;
    while body.len() <= MAX_KEPT_BODY_BYTES && deadline.is_some_and(|deadline| Instant::now() + pause < deadline) {
        let response = send(proxy, head.clone(), body.clone()).await?;
        if ErrorKind::of_status(response.status().as_u16()) != Some(ErrorKind::Full) {
            return Ok(response);
        }
        drop(response);
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    send(proxy, head, body).await
}

async fn send(proxy: &Proxy, mut head: Parts, body: Bytes) -> Result<Response<UpstreamBody>, ApiError> {
    remove_unforwarded(&mut head.headers);
    head.version = http::Version::HTTP_11;
    if let Some(path) = head.uri.authority().and(head.uri.path_and_query()) {
        head.uri = path.clone().into();
    }
    let mut response =
        proxy.pod.engine.upstream.send(Request::from_parts(head, body.into())).await.map_err(|error| match error {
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
