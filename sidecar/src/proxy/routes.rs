//! The routes that clients see. Nothing else reaches the engine, whose other routes may be administrative.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use serde_json::Value;
use weir_protocol::error::ApiError;

use super::drain::Phase;
use super::forward;
use super::request::RequestType;
use super::state::Proxy;
use super::stream::MeteredStream;
use super::views;
use super::whole::Whole;

pub type Body = Either<Whole, MeteredStream>;

pub async fn answer(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Response<Body> {
    let mut response = route(proxy, request).await.unwrap_or_else(|error| error_response(&error));
    if proxy.lifecycle.phase() != Phase::Serving {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn route(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
    let (method, path) = (request.method(), request.uri().path());
    match (method, path, RequestType::of_route(path)) {
        (&Method::POST, _, Some(kind)) => forward::inference(proxy, kind, authorized(proxy, request)?).await,
        (&Method::GET, "/v1/models", _) => forward::unmetered(proxy, authorized(proxy, request)?).await,
        (&Method::GET, "/v1/health", _) => Ok(json_response(&views::health(proxy))),
        (&Method::GET, "/v1/tokenMetrics" | "/tokenMetrics", _) => {
            Ok(json_response(&views::token_metrics(proxy, request.uri().query())?))
        }
        (_, "/v1/models" | "/v1/health" | "/v1/tokenMetrics" | "/tokenMetrics", _) | (_, _, Some(_)) => {
            Err(ApiError::wrong_method())
        }
        _ => Err(ApiError::unknown_route()),
    }
}

/// Comes before anything else is read or counted, so that a stranger can cause no demand and take no label.
fn authorized(proxy: &Proxy, mut request: Request<Incoming>) -> Result<Request<Incoming>, ApiError> {
    match &proxy.keys {
        Some(keys) if !keys.accept(request.headers_mut().remove(AUTHORIZATION).as_ref()) => {
            proxy.metrics.unauthorized.inc();
            Err(ApiError::new(401, "invalid_api_key", "Send a valid API key as `Authorization: Bearer KEY`."))
        }
        _ => Ok(request),
    }
}

fn json_response(body: &Value) -> Response<Body> {
    let mut response = Response::new(Either::Left(Whole::from(Bytes::from(body.to_string()))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn error_response(error: &ApiError) -> Response<Body> {
    let mut response = json_response(&error.body());
    *response.status_mut() = StatusCode::from_u16(error.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if let Some(seconds) = error.retry_after() {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static(seconds));
    }
    response
}
