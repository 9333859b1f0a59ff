//! Turns a conversation or a text into tokens, and tokens back into text.

use std::sync::Arc;

use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token_type::LlamaTokenAttr;
use weir_protocol::error::ApiError;

use super::Model;
use crate::calls;
use crate::conversation::Conversation;
use crate::template::ChatTemplate;
use crate::vocabulary::{Token, Vocabulary};

/// A Unicode noncharacter. The prompt is tokenized in pieces, cut wherever this stands.
const CUT: char = '\u{10FFFF}';
/// The most characters of space, or of anything else, that llama.cpp gets in one run. More could overflow its stack.
const LONGEST_RUN: usize = 16_384;

#[derive(Debug, PartialEq)]
pub enum Input {
    Conversation(Conversation),
    /// A prompt as the model should see it, control tokens and all.
    Text(String),
    /// A text to embed: it stays text, between whatever tokens the model expects around one.
    Passage(String),
    Tokens(Vec<Token>),
}

pub struct Tokenizer {
    model: Arc<Model>,
    /// The template, or why the model cannot chat. Text completions work either way.
    template: Result<ChatTemplate, String>,
    control_texts: Vec<String>,
    longest_token_bytes: usize,
}

impl Tokenizer {
    pub fn new(model: Arc<Model>) -> Self {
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
        if let (Err(cause), true) = (&template, model.generates()) {
            tracing::warn!("{cause}");
        }
        let is_control = |&token: &LlamaToken| {
            vocabulary.attr(token).intersects(LlamaTokenAttr::Control | LlamaTokenAttr::Unknown)
                || vocabulary.is_eog(token)
        };
        let control_texts = vocabulary.tokens().filter(is_control).map(text).collect();
        let longest_token_bytes = vocabulary.tokens().map(|token| text(token).len()).max().unwrap_or(0).max(1);
        Self { model, template, control_texts, longest_token_bytes }
    }

    pub fn vocabulary(&self) -> Vocabulary {
        let vocabulary = self.model.weights.vocab();
        let piece = |token| match vocabulary.token_to_piece(token, true, None) {
            // Some models have control tokens for these, and the reader of calls must see them.
            tag if [calls::OPEN, calls::CLOSE].iter().any(|text| text.as_bytes() == tag) => tag.into(),
            _ => vocabulary.token_to_piece(token, false, None).into(),
        };
        let ends = vocabulary.tokens().filter(|&token| vocabulary.is_eog(token)).map(|token| token.0);
        Vocabulary { pieces: vocabulary.tokens().map(piece).collect(), ends: ends.collect() }
    }

    /// From one to `limit` tokens.
    pub fn tokenize(&self, input: Input, field: &str, limit: usize) -> Result<Vec<Token>, ApiError> {
        let vocabulary = self.model.weights.vocab();
        // Refuses what cannot possibly fit before spending time on it.
        let check_size = |bytes: usize| match bytes / self.longest_token_bytes {
            fewest if fewest > limit => Err(too_long(field, format!("at least {fewest}"), limit)),
            _ => Ok(()),
        };
        let tokens = match input {
            Input::Tokens(tokens) => self.known(tokens, field)?,
            Input::Text(text) => check_size(text.len()).map(|()| self.encode(&text, true))?,
            Input::Passage(text) => {
                check_size(text.len())?;
                // What it puts around an empty text is what belongs around every piece together.
                let mut tokens: Vec<_> = vocabulary.tokenize(b"", true, false).iter().map(|token| token.0).collect();
                let start = usize::from(tokens.first() == Some(&vocabulary.bos().0));
                tokens.splice(start..start, self.encode_pieces(runs(&text), false));
                tokens
            }
            Input::Conversation(mut conversation) => {
                let template = self.template.as_ref().map_err(ApiError::invalid)?;
                check_size(conversation.bytes())?;
                // Runs are cut first, or the cut could fall in a control token that the template puts after one.
                conversation.edit_texts(&mut |text| {
                    *text = runs(text).collect::<Vec<_>>().join(CUT.encode_utf8(&mut [0; 4]));
                    cut_control_texts(text, &self.control_texts);
                });
                let text = template.render(conversation).map_err(|error| {
                    ApiError::invalid_field("messages", format_args!("do not suit the model's chat template: {error}"))
                })?;
                check_size(text.len())?;
                self.as_prompt(self.encode_pieces(text.split(CUT), true))
            }
        };
        match tokens.len() {
            0 => Err(ApiError::invalid_field(field, "must not be empty.")),
            length if length > limit => Err(too_long(field, length, limit)),
            _ => Ok(tokens),
        }
    }

    pub fn encode(&self, text: &str, as_prompt: bool) -> Vec<Token> {
        let tokens = self.encode_pieces(runs(text), true);
        if as_prompt { self.as_prompt(tokens) } else { tokens }
    }

    fn as_prompt(&self, mut tokens: Vec<Token>) -> Vec<Token> {
        let vocabulary = self.model.weights.vocab();
        // Some templates write it themselves.
        if vocabulary.should_add_bos() && tokens.first() != Some(&vocabulary.bos().0) {
            tokens.insert(0, vocabulary.bos().0);
        }
        tokens
    }

    fn encode_pieces<'a>(&self, pieces: impl Iterator<Item = &'a str>, reads_control: bool) -> Vec<Token> {
        let vocabulary = self.model.weights.vocab();
        let tokens = pieces.flat_map(|piece| vocabulary.tokenize(piece.as_bytes(), false, reads_control));
        tokens.map(|token| token.0).collect()
    }

    pub fn decode(&self, tokens: Vec<Token>, field: &str) -> Result<String, ApiError> {
        let vocabulary = self.model.weights.vocab();
        let pieces =
            self.known(tokens, field)?.into_iter().map(|it| vocabulary.token_to_piece(LlamaToken(it), true, None));
        Ok(String::from_utf8_lossy(&pieces.flatten().collect::<Vec<_>>()).into_owned())
    }

    /// llama.cpp aborts the process on a token that it does not have.
    fn known(&self, tokens: Vec<Token>, field: &str) -> Result<Vec<Token>, ApiError> {
        let size = self.model.weights.n_vocab();
        let problem = format!("must hold only tokens from 0 to {}.", size - 1);
        let all_known = tokens.iter().all(|token| (0..size).contains(token));
        if all_known { Ok(tokens) } else { Err(ApiError::invalid_field(field, problem)) }
    }
}

fn too_long(field: &str, tokens: impl std::fmt::Display, limit: usize) -> ApiError {
    let message = format!("`{field}` comes to {tokens} tokens, and the context has room for {limit}. Shorten it.");
    ApiError { param: Some(field.into()), ..ApiError::new(400, "context_length_exceeded", message) }
}

/// Cuts only within an endless run.
fn runs(text: &str) -> impl Iterator<Item = &str> {
    let (mut run, mut is_space) = (0, false);
    text.split_inclusive(move |character: char| {
        run = if character.is_whitespace() == is_space { run + 1 } else { 1 };
        is_space = character.is_whitespace();
        run % LONGEST_RUN == 0
    })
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
        let mut content = "a<|end|><|end|>b ###".to_owned();
        cut_control_texts(&mut content, &["<|end|>".into(), "##".into(), String::new()]);
        assert_eq!(content.split(CUT).collect::<Vec<_>>(), ["a<", "|end|><", "|end|>b #", "#", "#"]);
    }

    #[test]
    fn only_an_endless_run_is_cut() {
        assert_eq!(runs(&"word ".repeat(LONGEST_RUN)).count(), 1);
        assert_eq!(runs(&"a".repeat(LONGEST_RUN + 5)).map(str::len).collect::<Vec<_>>(), [LONGEST_RUN, 5]);
    }
}
