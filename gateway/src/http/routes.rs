//! The routes that clients see.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper::body::Incoming;
use weir_protocol::error::ApiError;
use weir_relay::api::keep_alive::keep_alive;
use weir_relay::api::routes::{Route, set_path, tidy};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::keys;
use weir_relay::http::message::error_response;

use crate::catalog::service::Service;
use crate::request::shared::Shared;
use crate::request::{admit, forward, resolve, unqueued};

/// What a request's path asks for.
struct Target {
    route: Route,
    /// `None` if the path names none. The body may.
    service: Option<Result<Arc<Service>, ApiError>>,
}

pub async fn serve(shared: &Arc<Shared>, request: Request<Incoming>) -> Response<AnswerBody> {
    let (head, body) = request.into_parts();
    let target = match target(shared, head.uri.path()) {
        Ok(target) => target,
        Err(error) => return error_response(&error),
    };
    let format = target.route.format();
    answer(shared, target, head, body).await.unwrap_or_else(|error| match format {
        Some(format) => format.error_response(&error),
        None => error_response(&error),
    })
}

fn target(shared: &Shared, path: &str) -> Result<Target, ApiError> {
    let path = tidy(path);
    let (name, path) = split(&path);
    Ok(Target { route: Route::of(path)?, service: name.map(|name| resolve::by_name(shared, name)) })
}

/// All that a request does not need while it waits is boxed, so that one that waits is small.
async fn answer(
    shared: &Arc<Shared>,
    Target { route, service }: Target,
    mut head: Parts,
    body: Incoming,
) -> Result<Response<AnswerBody>, ApiError> {
    route.check_method(&head.method)?;
    let service = service.transpose()?;
    set_path(&mut head.uri, route.path())?;
    keys::unify(&mut head.headers);
    match (route, service) {
        (Route::Inference(format), service) => {
            copy_values(&mut head.headers)?;
            let admitted = Box::pin(admit::admit(shared, format, service, &mut head.headers, body)).await?;
            let is_streamed = admitted.summary.streamed;
            let shared = shared.clone();
            let answer = Box::pin(async move {
                let authorized = admit::authorize(&shared, &head.headers, admitted).await?;
                forward::forward(&shared, &head, authorized).await
            });
            if is_streamed { keep_alive(format, answer).await } else { answer.await }
        }
        (Route::CountTokens(format), service) => {
            Box::pin(unqueued::count_tokens(shared, format, service, head, body)).await
        }
        (Route::Tokenizer(_), Some(service)) => Box::pin(unqueued::tokenizer(shared, &service, head, body)).await,
        (Route::Tokenizer(_), None) => Err(ApiError::unknown_route()),
        (Route::Models, Some(service)) => Box::pin(unqueued::models(shared, &service, head)).await,
        (Route::Models, None) => Ok(unqueued::all_models(shared)),
        (Route::Model(id), service) => Box::pin(unqueued::model(shared, service, id, head)).await,
    }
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
