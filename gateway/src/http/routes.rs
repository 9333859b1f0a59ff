//! The routes that clients see.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper::body::Incoming;
use weir_protocol::error::ApiError;
use weir_relay::api::keep_alive::{Answer, keep_alive};
use weir_relay::api::routes::{Route, set_path, tidy};
use weir_relay::http::body::AnswerBody;
use weir_relay::http::keys;
use weir_relay::http::message::{error_response, is_stream};

use crate::callers::limits::answers::Allowances;
use crate::catalog::service::Service;
use crate::request::admit::{Admitted, admit};
use crate::request::identify::Client;
use crate::request::shared::Shared;
use crate::request::unqueued::{self, Question};
use crate::request::{fallback, resolve};
use crate::trail::{Trail, Trails};

/// Who asks, and what the path asks for.
struct Target {
    client: Client,
    /// `None` if the path names none. The body may.
    service: Option<Arc<Service>>,
}

pub async fn serve(
    shared: &Arc<Shared>,
    trails: &Trails,
    trail: &Trail,
    request: Request<Incoming>,
) -> Response<AnswerBody> {
    let (mut head, body) = request.into_parts();
    // A copy, since a slice would hold on to the connection's buffer.
    let path = tidy(head.uri.path()).into_owned();
    let (name, path) = split(&path);
    let route = Route::of(path);
    let format = route.as_ref().ok().and_then(Route::format);
    let mut allowances = Allowances::default();
    let answer = async {
        let route = route?;
        trail.note(|facts| facts.route = Some(route.path()));
        if let Route::Inference(format) = route {
            trails.trace(trail, format.label(), &mut head.headers);
        }
        let target = target(shared, &route, name, &mut head, trail)?;
        answer(shared, route, target, head, body, trail, &mut allowances).await
    };
    let mut response = answer.await.unwrap_or_else(|error| {
        trail.refused(&error);
        format.map_or_else(|| error_response(&error), |format| format.error_response(&error))
    });
    allowances.tell(response.headers_mut());
    response
}

fn target(
    shared: &Shared,
    route: &Route,
    name: Option<&str>,
    head: &mut Parts,
    trail: &Trail,
) -> Result<Target, ApiError> {
    route.check_method(&head.method)?;
    keys::unify(&mut head.headers);
    let client = Client::of(shared, &mut head.headers, trail)?;
    let service = name.map(|name| resolve::by_name(shared, &client, name)).transpose()?;
    set_path(&mut head.uri, route.path())?;
    Ok(Target { client, service })
}

/// All that a request does not need while it waits is boxed, so that one that waits is small.
async fn answer(
    shared: &Arc<Shared>,
    route: Route,
    Target { client, service }: Target,
    mut head: Parts,
    body: Incoming,
    trail: &Trail,
    allowances: &mut Allowances,
) -> Answer {
    let answer = match (route, service) {
        (Route::Inference(format), service) => {
            copy_values(&mut head.headers)?;
            let admitting = async {
                let mut request = admit(shared, client, format, service, &mut head.headers, body, trail).await?;
                request.reserve(shared, allowances).await.map(|()| request)
            };
            let request = Box::pin(admitting).await?;
            return inference(shared.clone(), head, request, trail.clone()).await;
        }
        (Route::CountTokens(format), service) => {
            let request = Box::pin(admit(shared, client, format, service, &mut head.headers, body, trail)).await?;
            Box::pin(unqueued::count_tokens(shared, head, request)).await
        }
        (Route::Tokenizer(_), None) => Err(ApiError::unknown_route()),
        (Route::Models, None) => Ok(unqueued::all_models(shared, &client)),
        (Route::Model(id), None) => unqueued::any_model(shared, &client, &id),
        (route, Some(service)) => {
            let question = Question { shared, client: &client, service: &service, head };
            match route {
                Route::Model(id) => Box::pin(question.model(&id)).await,
                Route::Models => Box::pin(question.models()).await,
                _ => Box::pin(question.tokenizer(body)).await,
            }
        }
    };
    answer.inspect(|_| trail.ended(None))
}

/// Not `async`, so that the request is held once.
fn inference(shared: Arc<Shared>, head: Parts, request: Admitted, trail: Trail) -> impl Future<Output = Answer> {
    let (format, is_streamed) = (request.format, request.summary.streamed);
    let answer = Box::pin(async move {
        let answer = fallback::serve(&shared, &head, request).await;
        // A stream that has begun without it can no longer show this in its status.
        match &answer {
            Ok(response) if is_stream(response) => {}
            Ok(response) => {
                trail.note(|facts| facts.status = Some(response.status().as_u16()));
                trail.ended(None);
            }
            Err(error) => trail.refused(error),
        }
        answer
    });
    async move { if is_streamed { keep_alive(format, answer).await } else { answer.await } }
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
