//! Turns text into tokens, and tokens back into text.

use std::sync::Arc;

use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token_type::LlamaTokenAttr;

use super::Model;
use crate::controls::{Controls, Span};
use crate::vocabulary::{Token, Vocabulary};

/// The most characters of space, or of anything else, that llama.cpp gets in one run. More could overflow its stack.
const LONGEST_RUN: usize = 16_384;

pub struct Tokenizer {
    pub(super) model: Arc<Model>,
    pub vocabulary: Arc<Vocabulary>,
    pub controls: Controls,
    /// In the order of `controls`.
    control_tokens: Vec<LlamaToken>,
    longest_token_bytes: usize,
}

impl Tokenizer {
    pub fn new(model: Arc<Model>) -> anyhow::Result<Self> {
        let theirs = model.weights.vocab();
        let is_control = |token| theirs.attr(token).intersects(LlamaTokenAttr::Control | LlamaTokenAttr::Unknown);
        let vocabulary = Vocabulary {
            pieces: theirs.tokens().map(|token| theirs.token_to_piece(token, true, None).into()).collect(),
            controls: theirs.tokens().filter(|&token| is_control(token)).map(|token| token.0).collect(),
            ends: theirs.tokens().filter(|&token| theirs.is_eog(token)).map(|token| token.0).collect(),
            suppressed: theirs.suppress_tokens().iter().map(|token| token.0).collect(),
        };
        let has_text = |token: &&Token| !vocabulary.piece(**token).is_empty();
        let control_tokens: Vec<_> = vocabulary.controls.iter().filter(has_text).copied().map(LlamaToken).collect();
        let texts: Vec<_> = control_tokens.iter().map(|token| vocabulary.text(&[token.0])).collect();
        let longest_token_bytes = vocabulary.pieces.iter().map(|piece| piece.len()).max().unwrap_or(0).max(1);
        let controls = Controls::new(&texts)?;
        Ok(Self { model, vocabulary: Arc::new(vocabulary), controls, control_tokens, longest_token_bytes })
    }

    /// The least that so many bytes can come to.
    pub fn fewest_tokens(&self, bytes: usize) -> usize {
        bytes / self.longest_token_bytes
    }

    /// The text of a control token is that token, unless it is [escaped](Controls::escape).
    pub fn encode(&self, text: &str) -> Vec<Token> {
        let theirs = self.model.weights.vocab();
        let strips = |control: Option<usize>, side| {
            control.is_some_and(|control| theirs.attr(self.control_tokens[control]).contains(side))
        };
        let mut tokens = Vec::new();
        for Span { after, text, before } in self.controls.split(text) {
            let mut text = text.as_str();
            if strips(after, LlamaTokenAttr::RStrip) {
                text = text.trim_ascii_start();
            }
            if strips(before, LlamaTokenAttr::LStrip) {
                text = text.trim_ascii_end();
            }
            tokens.extend(self.encode_plain(text));
            tokens.extend(before.map(|control| self.control_tokens[control].0));
        }
        tokens
    }

    /// With the token that the model expects first.
    pub fn encode_prompt(&self, text: &str) -> Vec<Token> {
        let theirs = self.model.weights.vocab();
        let mut tokens = self.encode(text);
        // Some prompts have it already.
        if theirs.should_add_bos() && tokens.first() != Some(&theirs.bos().0) {
            tokens.insert(0, theirs.bos().0);
        }
        tokens
    }

    /// A text to embed. It stays text, between whatever tokens the model expects around one.
    pub fn encode_passage(&self, text: &str) -> Vec<Token> {
        let mut tokens = self.passage_ends();
        let start = usize::from(tokens.first() == Some(&self.model.weights.vocab().bos().0));
        tokens.splice(start..start, self.encode_plain(text));
        tokens
    }

    /// The tokens of an empty passage.
    pub fn passage_ends(&self) -> Vec<Token> {
        self.model.weights.vocab().tokenize(b"", true, false).iter().map(|token| token.0).collect()
    }

    /// What a reranker reads.
    pub fn encode_pair(&self, query: &str, document: &str) -> Vec<Token> {
        if let Some(template) = self.model.template_source(Some("rerank")) {
            let document = self.controls.escape(document);
            // In this order, neither text is searched for the other's placeholder.
            let around_query: Vec<_> =
                template.split("{query}").map(|it| it.replace("{document}", &document)).collect();
            return self.encode(&around_query.join(&self.controls.escape(query)));
        }
        let theirs = self.model.weights.vocab();
        let start = theirs.should_add_bos().then(|| theirs.bos().0);
        let end = theirs.should_add_eos().then(|| if theirs.eos().0 < 0 { theirs.sep().0 } else { theirs.eos().0 });
        let separator = theirs.should_add_sep().then(|| theirs.sep().0);
        let query = start.into_iter().chain(self.encode_plain(query)).chain(end).chain(separator);
        query.chain(self.encode_plain(document)).chain(end).collect()
    }

    /// Tokens whose pieces are exactly `text`, with no space that SentencePiece has put before a word.
    pub fn spell(&self, text: &str) -> Vec<Token> {
        // Text that follows a line break gets none.
        let mut tokens = self.encode(&format!("\n{text}"));
        let spelled_from = (0..tokens.len().min(8)).find(|&start| self.vocabulary.text(&tokens[start..]) == text);
        spelled_from.map_or_else(|| self.encode(text), |start| tokens.split_off(start))
    }

    /// All of it stays text.
    pub fn encode_plain(&self, text: &str) -> Vec<Token> {
        let theirs = self.model.weights.vocab();
        runs(text).flat_map(|run| theirs.tokenize(run.as_bytes(), false, false)).map(|token| token.0).collect()
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_endless_run_is_cut() {
        assert_eq!(runs(&"word ".repeat(LONGEST_RUN)).count(), 1);
        assert_eq!(runs(&"a".repeat(LONGEST_RUN + 5)).map(str::len).collect::<Vec<_>>(), [LONGEST_RUN, 5]);
    }
}
