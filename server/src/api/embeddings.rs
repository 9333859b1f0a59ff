//! `/v1/embeddings`.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use weir_protocol::error::ApiError;

use super::fields::must_be;
use super::input::Input;
use super::refusal::{Refusal, engine_failed};
use super::state::{Server, Upload, off_thread};
use crate::job::{EmbeddingJob, Work};
use crate::llama::{Task, Tokenizer};
use crate::vocabulary::Token;

/// OpenAI's limits.
pub const MAX_INPUTS: usize = 2048;
const MAX_TOKENS: usize = 300_000;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

pub async fn embed(State(server): State<Arc<Server>>, body: Upload) -> Result<impl IntoResponse, Refusal> {
    let prepared = server.prepare(body, |loaded, mut fields| {
        loaded.check_task(Task::Embed)?;
        fields.refuse("truncate_prompt_tokens", &[], "Shorten the input yourself.")?;
        fields.refuse("embd_normalize", &[json!(2)], "Its vectors have unit length.")?;
        fields.refuse("embed_dtype", &[json!("float32")], "It writes float32.")?;
        fields.refuse("endianness", &[json!("native"), json!("little")], "It writes little-endian numbers.")?;
        for name in ["normalize", "use_activation"] {
            fields.refuse(name, &[json!(true)], "Its vectors have unit length.")?;
        }
        let encoding = fields.take("encoding_format", "float or base64")?.unwrap_or(Encoding::Float);
        let dimensions = fields.number("dimensions", 1..=loaded.embedding_size)?.unwrap_or(usize::MAX);
        let adds_special = fields.flag("add_special_tokens", true)?;
        let is_batch_of_tokens = fields.peek("input")[0].is_array();
        let inputs = fields.inputs("input", MAX_INPUTS)?;
        if is_batch_of_tokens && adds_special {
            check_vocabulary(&inputs, &loaded.tokenizer.passage_ends())?;
        }
        let encode = if adds_special { Tokenizer::encode_passage } else { Tokenizer::encode_plain };
        let inputs = collect_inputs(inputs.into_iter().map(|input| loaded.room("input").fit(input, encode)), "input")?;
        Ok((inputs, encoding, dimensions))
    });
    let (inputs, encoding, dimensions) = prepared.await?;
    let (vectors, mut answer) = read_inputs(&server, inputs).await?;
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

/// LangChain sends lists of OpenAI's tokens, and those would give vectors that look right and mean nothing.
/// Lists are known to be this model's own only if they begin and end as its passages do.
fn check_vocabulary(inputs: &[Input], passage_ends: &[Token]) -> Result<(), ApiError> {
    let is_own = |input: &Input| match (input, passage_ends) {
        (Input::Tokens(tokens), [first, .., last]) => tokens.first() == Some(first) && tokens.last() == Some(last),
        _ => false,
    };
    if inputs.iter().all(is_own) {
        return Ok(());
    }
    let problem = "holds token ids, which may be of another model's vocabulary. Send text: in LangChain's OpenAIEmbeddings, \
        set check_embedding_ctx_length=False. If they are this model's own tokens, set `add_special_tokens` to false.";
    Err(ApiError::invalid_field("input", problem))
}

/// Stops at the first input that is wrong, or that is too much in all.
pub fn collect_inputs(
    inputs: impl Iterator<Item = Result<Vec<Token>, ApiError>>,
    field: &str,
) -> Result<Vec<Vec<Token>>, ApiError> {
    let (mut all, mut tokens) = (Vec::new(), 0);
    for input in inputs {
        let input = input?;
        tokens += input.len();
        if tokens > MAX_TOKENS {
            return Err(must_be(field, format_args!("at most {MAX_TOKENS} tokens in all")));
        }
        all.push(input);
    }
    Ok(all)
}

/// The model's numbers for each input, and the fields that every such answer has.
pub async fn read_inputs(server: &Server, inputs: Vec<Vec<Token>>) -> Result<(Vec<Vec<f32>>, Value), ApiError> {
    let tokens: usize = inputs.iter().map(Vec::len).sum();
    let ((reply, vectors), began) = (oneshot::channel(), Instant::now());
    server.submit(Work::Embeddings(EmbeddingJob { inputs, reply, _ticket: server.ticket()? }))?;
    let vectors = vectors.await.map_err(|_| engine_failed())??;
    let answer = json!({
        "object": "list",
        "model": server.model_name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        "timings": {"prompt_n": tokens, "prompt_ms": began.elapsed().as_secs_f64() * 1000.0},
    });
    Ok((vectors, answer))
}

fn of_unit_length(mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
    vector.truncate(dimensions);
    let length = vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / length).collect()
}
