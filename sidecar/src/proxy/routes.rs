//! The routes that clients see. Nothing else reaches the engine, whose other routes may be administrative.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use super::drain::Phase;
use super::forward;
use super::request::RequestType;
use super::state::Proxy;
use super::stream::MeteredStream;

pub type Body = Either<Full<Bytes>, MeteredStream>;

pub async fn answer(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Response<Body> {
    let result = match (request.method(), request.uri().path()) {
        (&Method::GET, "/v1/health") => Ok(json_response(&health(proxy))),
        (&Method::GET, "/v1/models") => forward::unmetered(proxy, request).await,
        (_, "/v1/health" | "/v1/models") => Err(ApiError::wrong_method()),
        (method, path) => match RequestType::of_route(path) {
            Some(kind) if method == Method::POST => forward::inference(proxy, kind, request).await,
            Some(_) => Err(ApiError::wrong_method()),
            None => Err(ApiError::unknown_route()),
        },
    };
    let mut response = result.unwrap_or_else(|error| error_response(&error));
    if proxy.lifecycle.phase() != Phase::Serving {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn health(proxy: &Proxy) -> Value {
    let (verdict, now) = (proxy.report().verdict, proxy.now());
    let ledger = proxy.ledger.lock();
    let tasks = ledger.tasks().map(|(id, task)| {
        let state = if task.started.is_some() { "running" } else { "waiting" };
        let age = now.saturating_sub(task.arrived).as_secs_f64();
        (id.to_string(), json!({"state": state, "age": age, "caller": *task.caller, "tokens": task.tokens}))
    });
    json!({
        "status": verdict.level,
        "reason": verdict.reason,
        "message": verdict.message,
        "task_queue_status": {"running_tasks_count": ledger.in_flight(), "running_tasks": Value::Object(tasks.collect())},
    })
}

fn json_response(body: &Value) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::from(body.to_string())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn error_response(error: &ApiError) -> Response<Body> {
    let mut response = json_response(&error.body());
    *response.status_mut() = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if let Some(seconds) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static(seconds));
    }
    response
}
