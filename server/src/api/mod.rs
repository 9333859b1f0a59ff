//! The HTTP routes.

mod reply;
mod request;

use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_BODY_BYTES;

use crate::job::Job;
use crate::llama::Prompts;
use crate::metrics::Metrics;
use reply::Reply;
use request::Route;

pub struct Server {
    pub model_name: String,
    /// Set once the model has loaded.
    pub prompts: OnceLock<Prompts>,
    pub jobs: SyncSender<Job>,
    pub metrics: Metrics,
}

impl Server {
    fn loaded(&self) -> Result<&Prompts, ApiError> {
        self.prompts
            .get()
            .ok_or_else(|| ApiError::new(503, "model_loading", "The model is loading. Try again shortly."))
    }
}

struct Refusal(ApiError);

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, self.0.retry_after().map(|seconds| [(RETRY_AFTER, seconds)]), Json(self.0.body())).into_response()
    }
}

pub fn router(server: Arc<Server>) -> Router {
    Router::new()
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", post(|server, body| complete(Route::Chat, server, body)))
        .route("/v1/completions", post(|server, body| complete(Route::Text, server, body)))
        .fallback(async || Refusal(ApiError::unknown_route()))
        .method_not_allowed_fallback(async || Refusal(ApiError::wrong_method()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(server)
}

async fn health(State(server): State<Arc<Server>>) -> Result<Json<Value>, Refusal> {
    server.loaded()?;
    Ok(Json(json!({"status": "ok"})))
}

async fn metrics(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, Refusal> {
    let text = server.metrics.render().map_err(|error| ApiError::new(500, "internal_error", error.to_string()))?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(
        json!({"object": "list", "data": [{"id": server.model_name, "object": "model", "created": 0, "owned_by": "weir"}]}),
    )
}

async fn complete(
    route: Route,
    State(server): State<Arc<Server>>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Refusal> {
    let body = body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => ApiError::body_too_large(MAX_BODY_BYTES),
        _ => ApiError::invalid(rejection.body_text()),
    })?;
    let request = request::parse(route, &body)?;
    let context_length = server.loaded()?.context_length;

    // Off this thread, which also carries every running stream.
    let tokenizer = server.clone();
    let tokenized = tokio::task::spawn_blocking(move || tokenizer.loaded()?.tokenize(request.prompt)).await;
    let prompt =
        tokenized.map_err(|_| ApiError::new(500, "internal_error", "The prompt could not be tokenized."))??;

    let (updates, receiver) = unbounded_channel();
    let max_tokens = request.max_tokens.min(context_length - prompt.len() as u32);
    server.metrics.waiting.inc();
    if server
        .jobs
        .try_send(Job { prompt, max_tokens, stop: request.stop, sampling: request.sampling, updates })
        .is_err()
    {
        server.metrics.waiting.dec();
        return Err(
            ApiError::new(429, "queue_full", "Every slot is busy and the queue is full. Try again shortly.").into()
        );
    }
    let reply = Reply::new(route, &server.model_name);
    if request.stream { Ok(reply.stream(receiver, request.include_usage)) } else { Ok(reply.whole(receiver).await?) }
}
