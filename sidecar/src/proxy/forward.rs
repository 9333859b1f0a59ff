//! Takes one request to the engine and its answer back.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::Incoming;
use weir_protocol::error::ApiError;

use super::answer::{self, Outcome};
use super::request::{self, RequestType};
use super::routes::Body;
use super::state::Proxy;
use super::stream::MeteredStream;
use super::ticket::Ticket;

/// An unstreamed answer is held whole to read its `usage`. 2,048 embeddings of 3,072 numbers fit.
const MAX_ANSWER_BYTES: usize = 256 << 20;
const CALLER: HeaderName = HeaderName::from_static("weir-caller");
const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
/// These describe one connection, or a body that the proxy may change.
const UNFORWARDED: [HeaderName; 9] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    header::TRANSFER_ENCODING,
    header::CONTENT_LENGTH,
    header::TE,
    header::UPGRADE,
    header::EXPECT,
    header::HOST,
    header::ACCEPT_ENCODING,
];

pub async fn inference(
    proxy: &Arc<Proxy>,
    kind: RequestType,
    request: Request<Incoming>,
) -> Result<Response<Body>, ApiError> {
    let (head, body) = request.into_parts();
    let header_caller = head.headers.get(CALLER).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let read = proxy.uploads.read(body).await.and_then(|(body, held)| Ok((request::inspect(&body)?, held)));
    let (inspected, held) = read.inspect_err(|error| {
        let no_room = error.status == 429;
        if no_room {
            proxy.ledger.lock().refuse(proxy.now());
        }
        proxy.metrics.series(header_caller.as_deref(), kind).count(if no_room {
            Outcome::Rejected
        } else {
            Outcome::Error
        });
    })?;

    let series = proxy.metrics.series(inspected.caller.as_deref().or(header_caller.as_deref()), kind);
    let mut ticket = Ticket::acquire(proxy, series).await?;
    drop(held);

    let answer = async {
        let response = send(proxy, head, inspected.body).await?;
        if is_stream(&response) { Ok(Either::Right(response)) } else { collect(response).await.map(Either::Left) }
    };
    match answer.await {
        Ok(Either::Right(mut response)) => {
            response.headers_mut().insert(ACCEL_BUFFERING, HeaderValue::from_static("no"));
            Ok(response.map(|events| Either::Right(MeteredStream::new(events, inspected.hide_usage, ticket))))
        }
        Ok(Either::Left(response)) => {
            ticket.answered(&answer::read(response.body()));
            ticket.end(if response.status().is_success() { Outcome::Stop } else { Outcome::Error });
            Ok(response.map(|bytes| Either::Left(Full::new(bytes))))
        }
        Err(error) => {
            ticket.end(Outcome::Error);
            Err(error)
        }
    }
}

/// For a route that takes no slot.
pub async fn unmetered(proxy: &Proxy, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
    let response = send(proxy, request.into_parts().0, Bytes::new()).await?;
    Ok(collect(response).await?.map(|bytes| Either::Left(Full::new(bytes))))
}

async fn send(proxy: &Proxy, mut head: Parts, body: Bytes) -> Result<Response<Incoming>, ApiError> {
    remove_unforwarded(&mut head.headers);
    head.version = http::Version::HTTP_11;
    let mut response = proxy.engine.send(Request::from_parts(head, Full::new(body))).await.map_err(|error| {
        if error.is_connect() {
            ApiError::new(503, "engine_unavailable", "The engine is not running. Try again shortly.")
        } else {
            ApiError::new(502, "engine_failed", "The engine closed the connection without an answer.")
        }
    })?;
    remove_unforwarded(response.headers_mut());
    *response.version_mut() = http::Version::HTTP_11;
    Ok(response)
}

async fn collect(response: Response<Incoming>) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    let body = body
        .map_err(|error| ApiError::new(502, "engine_failed", format!("Cannot read the engine's answer: {error}.")))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

fn is_stream(response: &Response<Incoming>) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    response.status().is_success()
        && content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/event-stream"))
}

fn remove_unforwarded(headers: &mut HeaderMap) {
    for name in &UNFORWARDED {
        headers.remove(name);
    }
}
