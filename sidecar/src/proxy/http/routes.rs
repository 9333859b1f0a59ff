//! The routes that clients see. Nothing else reaches the engine, whose other routes may be administrative.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use serde_json::json;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{KEY_ROUTE, OFFER_HEADER, Offer, Refusal};
use weir_relay::api::routes::{RequestType, tokenizer_route};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::lifecycle::Lifecycle;
use weir_relay::http::listener;
use weir_relay::http::message::{json_response, take_header};

use super::forward;
use super::state::Proxy;
use crate::proxy::config::live::LiveSettings;
use crate::proxy::report::views::{self, Detail};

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
    let settings = proxy.pod.settings();
    let path = request.uri().path();
    if let Some(kind) = RequestType::of_route(path) {
        require_method(&request, Method::POST)?;
        let offer: Option<Offer> = take_header(request.headers_mut(), OFFER_HEADER);
        if offer.as_ref().is_some_and(|offer| settings.is_for_another_service(offer)) {
            return Ok(forward::refused(Refusal::Unavailable));
        }
        authorize(proxy, &settings, &mut request)?;
        let sender = settings.gateways.sender_of(offer.as_ref());
        return forward::inference(proxy, settings, kind, sender, request).await;
    }
    if let Some(route) = tokenizer_route(path) {
        require_method(&request, Method::POST)?;
        authorize(proxy, &settings, &mut request)?;
        return forward::tokenizer(proxy, route, request).await;
    }
    match path {
        "/v1/models" => {
            require_method(&request, Method::GET)?;
            authorize(proxy, &settings, &mut request)?;
            forward::unmetered(proxy, request).await
        }
        "/v1/health" => {
            require_method(&request, Method::GET)?;
            Ok(json_response(&views::health(&proxy.pod, detail(&settings, &mut request))))
        }
        "/v1/tokenMetrics" | "/tokenMetrics" => {
            require_method(&request, Method::GET)?;
            let detail = detail(&settings, &mut request);
            Ok(json_response(&views::token_metrics(&proxy.pod, request.uri().query(), detail)?))
        }
        KEY_ROUTE if request.method() == Method::GET => check_key(proxy, &settings, request),
        _ => Err(ApiError::unknown_route()),
    }
}

fn require_method(request: &Request<Incoming>, method: Method) -> Result<(), ApiError> {
    if request.method() == method { Ok(()) } else { Err(ApiError::wrong_method()) }
}

/// Checks the request's key. It comes before anything else is read or counted, so that a stranger can cause no demand
/// and take no label.
fn authorize(proxy: &Proxy, settings: &LiveSettings, request: &mut Request<Incoming>) -> Result<(), ApiError> {
    if !settings.keys.admit(request.headers_mut()) {
        proxy.metrics.unauthorized.inc();
        return Err(ApiError::invalid_key());
    }
    Ok(())
}

fn detail(settings: &LiveSettings, request: &mut Request<Incoming>) -> Detail {
    if settings.keys.admit(request.headers_mut()) { Detail::EachRequest } else { Detail::Totals }
}

/// Tells a gateway whether a key is valid. With no key it asks only whether one is needed, which is nobody's mistake.
fn check_key(
    proxy: &Proxy,
    settings: &LiveSettings,
    mut request: Request<Incoming>,
) -> Result<Response<AnswerBody>, ApiError> {
    if request.headers().contains_key(AUTHORIZATION) {
        authorize(proxy, settings, &mut request)?;
    } else if !settings.keys.admit(request.headers_mut()) {
        return Err(ApiError::invalid_key());
    }
    Ok(json_response(&json!({})))
}
