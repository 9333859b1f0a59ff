//! `/v1/embeddings`.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;
use weir_protocol::error::ApiError;

use super::fields::must_be;
use super::refusal::{Refusal, engine_failed};
use super::state::{Server, Upload, off_thread};
use crate::job::{EmbeddingJob, Work};
use crate::llama::Input;

/// OpenAI's limits.
const MAX_INPUTS: usize = 2048;
const MAX_TOKENS: usize = 300_000;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

pub async fn embed(State(server): State<Arc<Server>>, body: Upload) -> Result<impl IntoResponse, Refusal> {
    let prepared = server.prepare(body, |loaded, mut fields| {
        let encoding = fields.take("encoding_format", "float or base64")?.unwrap_or(Encoding::Float);
        let dimensions = fields.number("dimensions", 1..=loaded.embedding_size)?.unwrap_or(usize::MAX);
        let (mut inputs, mut tokens) = (Vec::new(), 0);
        for input in fields.inputs("input", MAX_INPUTS, Input::Passage)? {
            let input = loaded.tokenizer.tokenize(input, "input", loaded.context_length)?;
            tokens += input.len();
            if tokens > MAX_TOKENS {
                return Err(must_be("input", format_args!("at most {MAX_TOKENS} tokens in all")));
            }
            inputs.push(input);
        }
        Ok((inputs, tokens, encoding, dimensions))
    });
    let (inputs, tokens, encoding, dimensions) = prepared.await?;
    let ((reply, vectors), began) = (oneshot::channel(), Instant::now());
    server.submit(Work::Embeddings(EmbeddingJob { inputs, reply, _ticket: server.ticket()? }))?;
    let vectors = vectors.await.map_err(|_| engine_failed())??;
    let mut answer = json!({
        "object": "list",
        "model": server.model_name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "timings": {"prompt_n": tokens, "prompt_ms": began.elapsed().as_secs_f64() * 1000.0},
    });
    let body = off_thread(move || {
        let entry = |(index, vector)| {
            let vector = of_unit_length(vector, dimensions);
            let embedding = match encoding {
                Encoding::Float => json!(vector),
                Encoding::Base64 => {
                    BASE64_STANDARD.encode(vector.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>()).into()
                }
            };
            json!({"object": "embedding", "index": index, "embedding": embedding})
        };
        answer["data"] = vectors.into_iter().enumerate().map(entry).collect();
        Ok::<_, ApiError>(answer.to_string())
    });
    Ok(([(CONTENT_TYPE, "application/json")], body.await?))
}

fn of_unit_length(mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
    vector.truncate(dimensions);
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / length).collect()
}
