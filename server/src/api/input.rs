//! A prompt or a text to embed, and the room that the context has for it.

use std::fmt::Display;

use weir_protocol::error::ApiError;

use crate::llama::Tokenizer;
use crate::vocabulary::{Token, Vocabulary};

#[derive(Debug, PartialEq)]
pub enum Input {
    Text(String),
    Tokens(Vec<Token>),
}

/// The room for one field of a request.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub tokenizer: &'a Tokenizer,
    pub field: &'static str,
    pub context_length: usize,
    /// Less than the context, if an answer follows.
    pub tokens: usize,
}

impl Room<'_> {
    /// Refuses what cannot possibly fit, before any time is spent on it.
    pub fn check_bytes(&self, bytes: usize) -> Result<(), ApiError> {
        match self.tokenizer.fewest_tokens(bytes) {
            fewest if fewest > self.tokens => Err(self.too_long(format_args!("at least {fewest}"))),
            _ => Ok(()),
        }
    }

    /// At least one token, and no more than fit.
    pub fn fit(
        &self,
        input: Input,
        encode: impl FnOnce(&Tokenizer, &str) -> Vec<Token>,
    ) -> Result<Vec<Token>, ApiError> {
        let tokens = match input {
            Input::Tokens(tokens) => known(tokens, self.field, &self.tokenizer.vocabulary)?,
            Input::Text(text) => {
                self.check_bytes(text.len())?;
                encode(self.tokenizer, &text)
            }
        };
        match tokens.len() {
            0 => Err(ApiError::invalid_field(self.field, "must not be empty.")),
            length if length > self.tokens => Err(self.too_long(length)),
            _ => Ok(tokens),
        }
    }

    /// Clients look for OpenAI's first words, or for Anthropic's "prompt is too long" and the numbers after it.
    fn too_long(&self, length: impl Display) -> ApiError {
        let Self { field, context_length, tokens, .. } = self;
        let message = format!(
            "This model's maximum context length is {context_length} tokens, and the prompt is too long: \
            {length} tokens > {tokens} maximum. Shorten `{field}`."
        );
        ApiError { param: Some((*field).into()), ..ApiError::new(400, "context_length_exceeded", message) }
    }
}

/// llama.cpp aborts the process on a token that it does not have.
pub fn known(tokens: Vec<Token>, field: &str, vocabulary: &Vocabulary) -> Result<Vec<Token>, ApiError> {
    if tokens.iter().all(|&token| vocabulary.has(token)) {
        return Ok(tokens);
    }
    let last = vocabulary.pieces.len() - 1;
    Err(ApiError::invalid_field(field, format_args!("must hold only tokens from 0 to {last}.")))
}
