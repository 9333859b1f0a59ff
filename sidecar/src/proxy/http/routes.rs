//! The routes that clients see. Nothing else reaches the engine, whose other routes may be administrative.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use serde_json::json;
use weir_protocol::error::ApiError;
use weir_protocol::offer::KEY_ROUTE;
use weir_relay::api::routes::{RequestType, tokenizer_route};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::lifecycle::Lifecycle;
use weir_relay::http::listener;
use weir_relay::http::message::json_response;

use super::forward;
use super::state::Proxy;
use crate::proxy::config::live::LiveSettings;
use crate::proxy::report::views;

impl listener::Proxy for Proxy {
    fn lifecycle(&self) -> &Lifecycle {
        &self.pod.lifecycle
    }

    fn answer(
        self: &Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<AnswerBody>, ApiError>> {
        route(self, request)
    }
}

async fn route(proxy: &Arc<Proxy>, mut request: Request<Incoming>) -> Result<Response<AnswerBody>, ApiError> {
    let path = request.uri().path();
    if let Some(kind) = RequestType::of_route(path) {
        require_method(&request, Method::POST)?;
        let settings = authorize(proxy, &mut request)?;
        return forward::inference(proxy, settings, kind, request).await;
    }
    if let Some(route) = tokenizer_route(path) {
        require_method(&request, Method::POST)?;
        authorize(proxy, &mut request)?;
        return forward::tokenizer(proxy, route, request).await;
    }
    match path {
        "/v1/models" => {
            require_method(&request, Method::GET)?;
            authorize(proxy, &mut request)?;
            forward::unmetered(proxy, request).await
        }
        "/v1/health" => {
            require_method(&request, Method::GET)?;
            Ok(json_response(&views::health(&proxy.pod)))
        }
        "/v1/tokenMetrics" | "/tokenMetrics" => {
            require_method(&request, Method::GET)?;
            Ok(json_response(&views::token_metrics(&proxy.pod, request.uri().query())?))
        }
        KEY_ROUTE if request.method() == Method::GET => check_key(proxy, request),
        _ => Err(ApiError::unknown_route()),
    }
}

fn require_method(request: &Request<Incoming>, method: Method) -> Result<(), ApiError> {
    if request.method() == method { Ok(()) } else { Err(ApiError::wrong_method()) }
}

/// Checks the request's key, and returns the settings that let it in. It comes before anything else is read or counted,
/// so that a stranger can cause no demand and take no label.
fn authorize(proxy: &Proxy, request: &mut Request<Incoming>) -> Result<Arc<LiveSettings>, ApiError> {
    let settings = proxy.pod.settings();
    if !settings.keys.admit(request.headers_mut()) {
        proxy.metrics.unauthorized.inc();
        return Err(ApiError::invalid_key());
    }
    Ok(settings)
}

/// Tells a gateway whether a key is valid. With no key it asks only whether one is needed, which is nobody's mistake.
fn check_key(proxy: &Proxy, mut request: Request<Incoming>) -> Result<Response<AnswerBody>, ApiError> {
    if request.headers().contains_key(AUTHORIZATION) {
        authorize(proxy, &mut request)?;
    } else if !proxy.pod.settings().keys.admit(request.headers_mut()) {
        return Err(ApiError::invalid_key());
    }
    Ok(json_response(&json!({})))
}
