//! The routes that clients see.

use std::sync::Arc;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use serde_json::{Value, json};
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;
use weir_relay::http::lifecycle::Lifecycle;
use weir_relay::http::listener::Proxy;
use weir_relay::http::message::{RequestType, error_response, json_response, tokenizer_route};
use weir_relay::http::upload;
use weir_relay::http::whole::Whole;

use crate::directory::Gateway;
use crate::forward;
use crate::request::{self, unknown_service};
use crate::stream::Relayed;

pub type Body = Either<Whole, Relayed>;

const MODELS: &str = "/v1/models";

impl Proxy for Gateway {
    type Stream = Relayed;
    const MAX_CONNECTIONS: u32 = 32_768;

    fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    async fn answer(self: &Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
        self.note_arrival();
        let mut response = route(self, request).await.unwrap_or_else(|error| error_response(&error));
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            // A flood must not keep the connections that other services need.
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.metrics.count_answer(response.status());
        Ok(response)
    }
}

async fn route(gateway: &Gateway, request: Request<Incoming>) -> Result<Response<Body>, ApiError> {
    let (mut head, body) = request.into_parts();
    let uri = std::mem::take(&mut head.uri);
    let (key, path) = split(uri.path());
    let is_inference = RequestType::of_route(path).is_some();
    let is_tokenizer = key.is_some() && tokenizer_route(path).is_some();
    if !is_inference && !is_tokenizer && path != MODELS {
        return Err(ApiError::unknown_route());
    } else if head.method != if path == MODELS { Method::GET } else { Method::POST } {
        return Err(ApiError::wrong_method());
    }
    let service = key.map(|key| gateway.get(key).ok_or_else(unknown_service)).transpose()?;
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{path}{query}").parse().map_err(|_| ApiError::unknown_route())?;
    if is_inference {
        // These are slices of the connection's buffer, which could not be used again while the request waits.
        drop(uri);
        for value in head.headers.values_mut() {
            *value =
                HeaderValue::from_bytes(value.as_bytes()).map_err(|_| ApiError::invalid("A header is malformed."))?;
        }
        // Boxed, as is all else that a request does not need while it waits.
        let admitted = Box::pin(request::admit(gateway, service, &head.headers, body)).await?;
        return forward::inference(gateway, &head, admitted).await;
    }
    let Some(service) = service else {
        let open = gateway.all().into_iter().filter(|(_, service)| !service.settings().needs_key);
        return Ok(json_response(&models(open.map(|(key, _)| key))));
    };
    // A client that only lists the models or counts tokens wakes no pod.
    request::unverified_key(&service, &head.headers)?;
    if is_tokenizer {
        let mut held = request::share_of(&service, &head.headers).nothing();
        let body = Box::pin(upload::read(body, MAX_TOKENIZER_BODY_BYTES, |bytes| held.grow(bytes))).await?;
        let no_pod = || ApiError::new(503, "engine_unavailable", "No pod is ready, and the tokenizer wakes none.");
        return Box::pin(forward::unqueued(&service, head, body)).await.ok_or_else(no_pod);
    }
    let answer = Box::pin(forward::unqueued(&service, head, Bytes::new())).await;
    Ok(answer.unwrap_or_else(|| json_response(&models(key.map(Into::into)))))
}

/// `NAMESPACE/NAME`, if the path starts with it, and the rest.
fn split(path: &str) -> (Option<&str>, &str) {
    match path.match_indices('/').nth(2) {
        // A namespace may be called v1, but no route of OpenAI's has a second /v1/.
        Some((end, _)) if path[end..].starts_with("/v1/") => (path.get(1..end), &path[end..]),
        _ => (None, path),
    }
}

fn models(names: impl IntoIterator<Item = String>) -> Value {
    let model = |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "weir"});
    json!({"object": "list", "data": names.into_iter().map(model).collect::<Vec<_>>()})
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
