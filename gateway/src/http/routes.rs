//! The routes that clients see.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use weir_protocol::error::ApiError;
use weir_relay::api::keep_alive::keep_alive;
use weir_relay::api::routes::{RequestType, tokenizer_route};
use weir_relay::http::body::AnswerBody;

use crate::catalog::service::Service;
use crate::request::shared::Shared;
use crate::request::{admit, forward, resolve, unqueued};

/// What a request asks for.
enum Route {
    /// Without a service, the body names one.
    Inference(Option<Arc<Service>>),
    Tokenizer(Arc<Service>),
    Models(Arc<Service>),
    AllModels,
}

pub async fn serve(shared: &Arc<Shared>, request: Request<Incoming>) -> Result<Response<AnswerBody>, ApiError> {
    let (mut head, body) = request.into_parts();
    // All that a request does not need while it waits is boxed, so that one that waits is small.
    match route(shared, &mut head)? {
        Route::Inference(service) => {
            copy_values(&mut head.headers)?;
            let is_named_by_body = service.is_none();
            let admitted = Box::pin(admit::admit(shared, service, &head.headers, body)).await?;
            // Such a client sends one key to every model, and no team's engine may learn the key to another's.
            if is_named_by_body && admitted.service.key_epoch().is_none() {
                head.headers.remove(AUTHORIZATION);
            }
            let is_streamed = admitted.summary.streamed;
            let shared = shared.clone();
            let answer = Box::pin(async move {
                let authorized = admit::authorize(&shared, &head.headers, admitted).await?;
                forward::forward(&shared, &head, authorized).await
            });
            if is_streamed { keep_alive(answer).await } else { answer.await }
        }
        Route::Tokenizer(service) => Box::pin(unqueued::tokenizer(shared, &service, head, body)).await,
        Route::Models(service) => Box::pin(unqueued::models(shared, &service, head)).await,
        Route::AllModels => Ok(unqueued::all_models(shared)),
    }
}

/// Also takes the service's name off the path, which leaves the path that a sidecar serves.
fn route(shared: &Shared, head: &mut Parts) -> Result<Route, ApiError> {
    let (name, path) = split(head.uri.path());
    let is_inference = RequestType::of_route(path).is_some();
    let is_tokenizer = name.is_some() && tokenizer_route(path).is_some();
    let is_models = path == "/v1/models";
    if !is_inference && !is_tokenizer && !is_models {
        return Err(ApiError::unknown_route());
    }
    let method = if is_models { Method::GET } else { Method::POST };
    if head.method != method {
        return Err(ApiError::wrong_method());
    }
    let service = name.map(|name| resolve::by_name(shared, name)).transpose()?;
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{path}{query}").parse().map_err(|_| ApiError::unknown_route())?;
    Ok(match service {
        service if is_inference => Route::Inference(service),
        Some(service) if is_tokenizer => Route::Tokenizer(service),
        Some(service) => Route::Models(service),
        None => Route::AllModels,
    })
}

/// The values are slices of the connection's buffer, which could not be used again while the request waits.
fn copy_values(headers: &mut HeaderMap) -> Result<(), ApiError> {
    for value in headers.values_mut() {
        *value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| ApiError::invalid("A header is malformed."))?;
    }
    Ok(())
}

/// `NAMESPACE/NAME`, if the path starts with it, and the rest.
fn split(path: &str) -> (Option<&str>, &str) {
    match path.match_indices('/').nth(2) {
        // A namespace may be called v1, but no route of OpenAI's has a second /v1/.
        Some((end, _)) if path[end..].starts_with("/v1/") => (path.get(1..end), &path[end..]),
        _ => (None, path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_name_its_service() {
        assert_eq!(split("/team/chat/v1/chat/completions"), (Some("team/chat"), "/v1/chat/completions"));
        assert_eq!(split("/v1/chat/v1/models"), (Some("v1/chat"), "/v1/models"));
        assert_eq!(split("/v1/chat/completions"), (None, "/v1/chat/completions"));
    }
}
