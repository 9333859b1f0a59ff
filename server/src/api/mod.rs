//! The HTTP routes.

mod chat;
mod completions;
mod embeddings;
mod fields;
mod formats;
mod input;
mod refusal;
mod reply;
mod request;
mod rerank;
mod sampling;
mod shapes;
pub mod state;
mod tokens;
mod unsupported;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use weir_protocol::error::ApiError;
use weir_protocol::pod::{MAX_BODY_BYTES, MAX_TOKENIZER_BODY_BYTES};

use completions::complete;
use formats::Api;
use formats::completions::Completions;
use formats::messages::Messages;
use formats::responses::Responses;
use refusal::Refusal;
use request::Route;
use state::Server;

pub fn router(server: Arc<Server>) -> Router {
    let answers = |api: &'static dyn Api| post(move |State(server), body| complete(api, server, body));
    let tokenizer = Router::new()
        .route("/tokenize", post(tokens::tokenize))
        .route("/detokenize", post(tokens::detokenize))
        .layer(DefaultBodyLimit::max(MAX_TOKENIZER_BODY_BYTES));
    Router::new()
        .nest("/v1", tokenizer.clone())
        .merge(tokenizer)
        .route("/v1/embeddings", post(embeddings::embed))
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/models", get(models))
        .route("/v1/chat/completions", answers(&Completions(Route::Chat)))
        .route("/v1/completions", answers(&Completions(Route::Text)))
        .route("/v1/responses", answers(&Responses))
        .route("/v1/messages", answers(&Messages))
        .route("/v1/messages/count_tokens", post(tokens::count))
        .route("/v1/rerank", post(rerank::rerank))
        .route("/v2/rerank", post(rerank::rerank))
        .route("/rerank", post(rerank::rerank))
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
