//! `/tokenize` and `/detokenize`, with llama-server's field names and vLLM's.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use super::chat;
use super::fields::must_be;
use super::refusal::Refusal;
use super::state::{Server, Upload};
use crate::llama::Input;

pub async fn tokenize(State(server): State<Arc<Server>>, body: Upload) -> Result<Json<Value>, Refusal> {
    let answer = server.prepare(body, |loaded, mut fields| {
        let tokens = if fields.has("messages") {
            loaded.tokenizer.tokenize(Input::Conversation(chat::parse(&mut fields)?.0), "messages", usize::MAX)?
        } else {
            let is_prompt = fields.has("prompt");
            let name = if is_prompt { "prompt" } else { "content" };
            let text: String = fields.take(name, "a string")?.ok_or_else(|| must_be(name, "a string"))?;
            let adds_special = fields.flag("add_special", is_prompt)?;
            loaded.tokenizer.encode(&text, fields.flag("add_special_tokens", adds_special)?)
        };
        Ok(json!({"count": tokens.len(), "max_model_len": loaded.context_length, "tokens": tokens}))
    });
    Ok(Json(answer.await?))
}

pub async fn detokenize(State(server): State<Arc<Server>>, body: Upload) -> Result<Json<Value>, Refusal> {
    let answer = server.prepare(body, |loaded, mut fields| {
        const EXPECTED: &str = "a list of tokens";
        let tokens = fields.take("tokens", EXPECTED)?.ok_or_else(|| must_be("tokens", EXPECTED))?;
        let text = loaded.tokenizer.decode(tokens, "tokens")?;
        Ok(json!({"content": text, "prompt": text}))
    });
    Ok(Json(answer.await?))
}
