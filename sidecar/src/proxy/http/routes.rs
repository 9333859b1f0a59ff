//! The routes that clients see.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use serde_json::json;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{KEY_ROUTE, OFFER_HEADER, Offer, Refusal};
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::api::models;
use weir_relay::api::routes::{Route, set_path, tidy};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::lifecycle::Lifecycle;
use weir_relay::http::message::{json_response, take_header};
use weir_relay::http::{keys, listener};

use super::forward;
use super::state::Proxy;
use crate::proxy::config::gateways::Sender;
use crate::proxy::config::keys::AcceptedKeys;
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
    keys::unify(request.headers_mut());
    let path = tidy(request.uri().path());
    let route = match &*path {
        "/v1/health" => {
            require_method(&request, Method::GET)?;
            return Ok(json_response(&views::health(&proxy.pod, detail(&settings, &mut request))));
        }
        "/v1/tokenMetrics" | "/tokenMetrics" => {
            require_method(&request, Method::GET)?;
            let detail = detail(&settings, &mut request);
            return Ok(json_response(&views::token_metrics(&proxy.pod, request.uri().query(), detail)?));
        }
        KEY_ROUTE if request.method() == Method::GET => return check_key(proxy, &settings, request),
        path => Route::of(path)?,
    };
    let format = route.format();
    match (to_engine(proxy, settings, route, request).await, format) {
        (Err(error), Some(format)) => Ok(format.error_response(&error)),
        (answer, _) => answer,
    }
}

async fn to_engine(
    proxy: &Arc<Proxy>,
    settings: Arc<LiveSettings>,
    route: Route,
    mut request: Request<Incoming>,
) -> Result<Response<AnswerBody>, ApiError> {
    route.check_method(request.method())?;
    let offer: Option<Offer> = take_header(request.headers_mut(), OFFER_HEADER);
    if offer.as_ref().is_some_and(|offer| settings.is_for_another_service(offer)) {
        return Ok(forward::refused(Refusal::Unavailable));
    }
    let sender = settings.gateways.sender_of(offer.as_ref());
    let lacks_proof = sender == Sender::Unproven && offer.as_ref().is_some_and(|offer| offer.caller.is_some());
    let vouched = settings.gateways.vouched(sender, offer);
    if vouched.is_none()
        && let Err(error) = authorize(proxy, &settings, &mut request)
    {
        // While the gateways' key is being replaced, a Caller's request must wait and not fail.
        return if lacks_proof { Ok(forward::refused_with(&error, Refusal::Unavailable)) } else { Err(error) };
    }
    set_path(request.uri_mut(), route.path())?;
    // The rare routes are boxed, or their size would be copied with every request's future.
    match route {
        Route::Inference(format) => forward::inference(proxy, settings, format, sender, vouched, request).await,
        Route::CountTokens(_) => Box::pin(forward::counting(proxy, proxy.max_body_bytes, request)).await,
        Route::Tokenizer(_) => Box::pin(forward::counting(proxy, MAX_TOKENIZER_BODY_BYTES, request)).await,
        Route::Models => Box::pin(forward::unmetered(proxy, request)).await,
        Route::Model(id) => {
            Box::pin(async { models::pick(forward::unmetered(proxy, request).await?, &id).await }).await
        }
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
        if matches!(settings.keys, AcceptedKeys::Callers) {
            let message = "Only Callers may use this service, and only through Weir's gateway.".into();
            return Err(ApiError { message, ..ApiError::invalid_key() });
        }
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
