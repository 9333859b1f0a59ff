//! Writes the scheduler's updates in OpenAI's form, whole or as a stream.

use std::convert::Infallible;
use std::time::SystemTime;

use axum::Json;
use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use weir_protocol::error::ApiError;

use super::request::Route;
use crate::job::{Finish, FinishReason, Update};

pub struct Reply {
    route: Route,
    /// The fields that every chunk repeats.
    envelope: Value,
}

impl Reply {
    pub fn new(route: Route, model: &str) -> Self {
        let (prefix, object) = match route {
            Route::Chat => ("chatcmpl", "chat.completion"),
            Route::Text => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{:032x}", fastrand::u128(..));
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { route, envelope: json!({"id": id, "object": object, "created": created, "model": model}) }
    }

    pub async fn whole(mut self, mut updates: UnboundedReceiver<Update>) -> Result<Response, ApiError> {
        let mut text = String::new();
        let finish = loop {
            match updates.recv().await.ok_or_else(engine_failed)? {
                Update::Text(piece) => text += &piece,
                Update::Finished(finish) => break finish,
            }
        };
        self.envelope["choices"] = match self.route {
            Route::Chat => choices("message", json!({"role": "assistant", "content": text}), Some(finish.reason)),
            Route::Text => choices("text", text.into(), Some(finish.reason)),
        };
        self.envelope["usage"] = usage(finish);
        self.envelope["timings"] = timings(finish);
        Ok(Json(self.envelope).into_response())
    }

    pub fn stream(mut self, updates: UnboundedReceiver<Update>, include_usage: bool) -> Response {
        let opening = (self.route == Route::Chat).then(|| {
            self.envelope["object"] = "chat.completion.chunk".into();
            self.event(choices("delta", json!({"role": "assistant", "content": ""}), None))
        });
        let rest = stream::unfold(Some((self, updates)), move |state| async move {
            let (mut reply, mut updates) = state?;
            Some(match updates.recv().await {
                Some(Update::Text(text)) => (reply.chunk(text, None), Some((reply, updates))),
                Some(Update::Finished(finish)) => (reply.closing(finish, include_usage), None),
                None => (format!("data: {}\n\n", engine_failed().body()), None),
            })
        });
        let body = Body::from_stream(stream::iter(opening).chain(rest).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
    }

    fn closing(&mut self, finish: Finish, include_usage: bool) -> String {
        self.envelope["timings"] = timings(finish);
        let mut events = self.chunk(String::new(), Some(finish.reason));
        if include_usage {
            self.envelope["usage"] = usage(finish);
            events += &self.event(json!([]));
        }
        events + "data: [DONE]\n\n"
    }

    fn chunk(&mut self, text: String, reason: Option<FinishReason>) -> String {
        self.event(match self.route {
            Route::Chat if text.is_empty() => choices("delta", json!({}), reason),
            Route::Chat => choices("delta", json!({"content": text}), reason),
            Route::Text => choices("text", text.into(), reason),
        })
    }

    fn event(&mut self, choices: Value) -> String {
        self.envelope["choices"] = choices;
        format!("data: {}\n\n", self.envelope)
    }
}

fn choices(key: &str, output: Value, reason: Option<FinishReason>) -> Value {
    json!([{"index": 0, key: output, "logprobs": null, "finish_reason": reason}])
}

fn usage(Finish { prompt_tokens, completion_tokens, .. }: Finish) -> Value {
    json!({"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, "total_tokens": prompt_tokens + completion_tokens})
}

/// Under llama-server's names.
fn timings(finish: Finish) -> Value {
    json!({
        "prompt_n": finish.prompt_tokens,
        "prompt_ms": finish.prefill.as_secs_f64() * 1000.0,
        "predicted_n": finish.completion_tokens,
        "predicted_ms": finish.generation.as_secs_f64() * 1000.0,
    })
}

fn engine_failed() -> ApiError {
    ApiError::new(500, "engine_failed", "The model failed while it was answering.")
}
