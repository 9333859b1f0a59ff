//! `/tokenize` and `/detokenize`, with llama-server's field names and vLLM's, and Anthropic's count of tokens.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_TOKENIZER_BODY_BYTES;

use super::completions::chat_prompt;
use super::fields::{Fields, must_be};
use super::formats::Api;
use super::formats::messages::Messages;
use super::input::{Room, known};
use super::refusal::{Refusal, refusal};
use super::state::{Loaded, Server, Upload};
use super::{chat, shapes};
use crate::vocabulary::Token;

pub async fn tokenize(State(server): State<Arc<Server>>, body: Upload) -> Result<Json<Value>, Refusal> {
    let answer = server.prepare(body, |loaded, mut fields| {
        for name in ["with_pieces", "return_token_strs"] {
            fields.refuse(name, &[json!(false)], "Use /detokenize.")?;
        }
        let tokens = if fields.has("messages") {
            chat_tokens(loaded, &mut fields)?
        } else {
            let is_prompt = fields.has("prompt");
            let name = if is_prompt { "prompt" } else { "content" };
            let text: String = fields.take(name, "a string")?.ok_or_else(|| must_be(name, "a string"))?;
            let adds_special = fields.flag("add_special", is_prompt)?;
            match (fields.flag("add_special_tokens", adds_special)?, fields.flag("parse_special", true)?) {
                (true, true) => loaded.tokenizer.encode_prompt(&text),
                (true, false) => loaded.tokenizer.encode_passage(&text),
                (false, true) => loaded.tokenizer.encode(&text),
                (false, false) => loaded.tokenizer.encode_plain(&text),
            }
        };
        Ok(json!({"count": tokens.len(), "max_model_len": loaded.context_length, "tokens": tokens}))
    });
    Ok(Json(answer.await?))
}

pub async fn detokenize(State(server): State<Arc<Server>>, body: Upload) -> Result<Json<Value>, Refusal> {
    let answer = server.prepare(body, |loaded, mut fields| {
        const EXPECTED: &str = "a list of tokens";
        let vocabulary = &loaded.tokenizer.vocabulary;
        let tokens = fields.take("tokens", EXPECTED)?.ok_or_else(|| must_be("tokens", EXPECTED))?;
        let text = vocabulary.text(&known(tokens, "tokens", vocabulary)?);
        Ok(json!({"content": text, "prompt": text}))
    });
    Ok(Json(answer.await?))
}

pub async fn count(State(server): State<Arc<Server>>, body: Upload) -> Response {
    let count = server.prepare(body, |loaded, mut fields| {
        drop(Messages.translate(&mut fields)?);
        Ok(chat_tokens(loaded, &mut fields)?.len())
    });
    match count.await {
        Ok(count) => Json(json!({"input_tokens": count})).into_response(),
        Err(error) => refusal(&error, Messages.error_body(&error)),
    }
}

/// They may be more than the context holds.
fn chat_tokens(loaded: &Loaded, fields: &mut Fields) -> Result<Vec<Token>, ApiError> {
    let room = Room { tokens: MAX_TOKENIZER_BODY_BYTES.max(loaded.context_length), ..loaded.room("messages") };
    Ok(chat_prompt(chat::parse(fields)?, shapes::parse(fields)?, loaded, room)?.0)
}
