//! The routes that clients see. Nothing else reaches the engine, whose other routes may be administrative.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use http_body_util::Either;
use hyper::body::Incoming;
use serde_json::json;
use weir_protocol::error::ApiError;
use weir_protocol::offer::KEY_ROUTE;
use weir_relay::http::lifecycle::Lifecycle;
use weir_relay::http::listener;
use weir_relay::http::message::{RequestType, json_response, tokenizer_route};
use weir_relay::http::whole::Whole;

use super::forward;
use super::state::Proxy;
use super::stream::MeteredStream;
use super::views;

pub type Body = Either<Whole, MeteredStream>;

impl listener::Proxy for Proxy {
    type Stream = MeteredStream;
    const MAX_CONNECTIONS: u32 = 16_384;

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    fn answer(self: &Arc<Self>, request: Request<Incoming>) -> impl Future<Output = Result<Response<Body>, ApiError>> {
        route(self, request)
    }
}

async fn route(proxy: &Arc<Proxy>, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
    let (method, path) = (request.method(), request.uri().path());
    match (method, path, RequestType::of_route(path)) {
        (&Method::POST, _, Some(kind)) => forward::inference(proxy, kind, authorized(proxy, request)?).await,
        (&Method::GET, "/v1/models", _) => forward::unmetered(proxy, authorized(proxy, request)?).await,
        (&Method::GET, KEY_ROUTE, _) => authorized(proxy, request).map(|_| json_response(&json!({}))),
        (&Method::GET, "/v1/health", _) => Ok(json_response(&views::health(proxy))),
        (&Method::GET, "/v1/tokenMetrics" | "/tokenMetrics", _) => {
            Ok(json_response(&views::token_metrics(proxy, request.uri().query())?))
        }
        (_, "/v1/models" | "/v1/health" | "/v1/tokenMetrics" | "/tokenMetrics", _) | (_, _, Some(_)) => {
            Err(ApiError::wrong_method())
        }
        _ => match tokenizer_route(path) {
            Some(route) if method == Method::POST => {
                forward::tokenizer(proxy, route, authorized(proxy, request)?).await
            }
            Some(_) => Err(ApiError::wrong_method()),
            None => Err(ApiError::unknown_route()),
        },
    }
}

/// Comes before anything else is read or counted, so that a stranger can cause no demand and take no label.
fn authorized(proxy: &Proxy, mut request: Request<Incoming>) -> Result<Request<Incoming>, ApiError> {
    match &proxy.keys {
        Some(keys) if !keys.accept(request.headers_mut().remove(AUTHORIZATION).as_ref()) => {
            proxy.metrics.unauthorized.inc();
            Err(ApiError::invalid_key())
        }
        _ => Ok(request),
    }
}
