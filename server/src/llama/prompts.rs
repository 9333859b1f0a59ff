//! Turns a conversation or a text into tokens that fit the context.

use std::sync::Arc;

use llama_cpp_2::token::LlamaToken;
use weir_protocol::error::ApiError;

use super::Model;
use crate::job::Token;
use crate::template::{ChatTemplate, Message};

/// A Unicode noncharacter. The prompt is tokenized in pieces, cut wherever this stands.
const CUT: char = '\u{10FFFF}';

#[derive(Debug, PartialEq, Eq)]
pub enum Prompt {
    Conversation(Vec<Message>),
    Text(String),
}

pub struct Prompts {
    model: Arc<Model>,
    /// The template, or why the model cannot chat. Text completions work either way.
    template: Result<ChatTemplate, String>,
    control_texts: Vec<String>,
    longest_token_bytes: usize,
    pub context_length: u32,
}

impl Prompts {
    pub fn new(model: Arc<Model>, context_length: u32) -> Self {
        let vocabulary = model.weights.vocab();
        let text = |token: LlamaToken| match token.0 {
            // The model has no such token.
            ..0 => String::new(),
            0.. => String::from_utf8_lossy(&vocabulary.token_to_piece(token, true, None)).into_owned(),
        };
        let template = match model.weights.chat_template(None) {
            Ok(source) => ChatTemplate::new(
                &source.as_c_str().to_string_lossy(),
                &text(vocabulary.bos()),
                &text(vocabulary.eos()),
            )
            .map_err(|error| format!("This model's chat template cannot be read ({error}). Use /v1/completions.")),
            Err(_) => Err("This model has no chat template. Use /v1/completions.".into()),
        };
        if let Err(cause) = &template {
            tracing::warn!("{cause}");
        }
        let control_texts = vocabulary.tokens().filter(|&token| vocabulary.is_control(token)).map(text).collect();
        let longest_token_bytes = vocabulary.tokens().map(|token| text(token).len()).max().unwrap_or(1);
        Self { model, template, control_texts, longest_token_bytes, context_length }
    }

    /// At least one token, and fewer than the context holds.
    pub fn tokenize(&self, prompt: Prompt) -> Result<Vec<Token>, ApiError> {
        let text = match prompt {
            Prompt::Text(text) => text,
            Prompt::Conversation(messages) => self.render(messages)?,
        };
        self.check_size(text.len())?;
        let vocabulary = self.model.weights.vocab();
        let mut tokens: Vec<_> =
            text.split(CUT).flat_map(|piece| vocabulary.tokenize(piece.as_bytes(), false, true)).collect();
        // Some templates write it themselves.
        if vocabulary.should_add_bos() && tokens.first() != Some(&vocabulary.bos()) {
            tokens.insert(0, vocabulary.bos());
        }
        match tokens.len() {
            0 => Err(ApiError::invalid_field("prompt", "must not be empty.")),
            length if length >= self.context_length as usize => Err(self.too_long(length)),
            _ => Ok(tokens.into_iter().map(|token| token.0).collect()),
        }
    }

    fn render(&self, mut messages: Vec<Message>) -> Result<String, ApiError> {
        let template = self.template.as_ref().map_err(ApiError::invalid)?;
        self.check_size(messages.iter().map(|message| message.content.len()).sum())?;
        for message in &mut messages {
            cut_control_texts(&mut message.content, &self.control_texts);
        }
        template.render(messages).map_err(|error| {
            ApiError::invalid_field("messages", format_args!("do not suit the model's chat template: {error}"))
        })
    }

    /// Refuses what cannot possibly fit before spending time on it.
    fn check_size(&self, bytes: usize) -> Result<(), ApiError> {
        let fewest_tokens = bytes / self.longest_token_bytes.max(1);
        if fewest_tokens < self.context_length as usize {
            Ok(())
        } else {
            Err(self.too_long(format!("at least {fewest_tokens}")))
        }
    }

    fn too_long(&self, tokens: impl std::fmt::Display) -> ApiError {
        let context = self.context_length;
        let message =
            format!("The prompt has {tokens} tokens, and the context holds {context} with the answer. Shorten it.");
        ApiError::new(400, "context_length_exceeded", message)
    }
}

/// A control token typed in a message must stay text, or the message could end its turn and speak as another role.
fn cut_control_texts(content: &mut String, control_texts: &[String]) {
    for control in control_texts {
        let (first, rest) = control.split_at(control.ceil_char_boundary(1));
        while !rest.is_empty() && content.contains(control) {
            *content = content.replace(control, &format!("{first}{CUT}{rest}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_piece_holds_a_control_text_and_the_pieces_still_spell_the_message() {
        let typed = "a<|end|><|end|>b ###";
        let mut content = typed.to_owned();
        cut_control_texts(&mut content, &["<|end|>".into(), "##".into(), String::new()]);
        assert_eq!(content.split(CUT).collect::<Vec<_>>(), ["a<", "|end|><", "|end|>b #", "#", "#"]);
    }
}
