//! Everything that rules tokens out to give an answer its form.

use weir_protocol::error::ApiError;

use super::thoughts::Thoughts;
use crate::llama::CallGrammar;
use crate::outline::Outliner;
use crate::vocabulary::{Token, Vocabulary};

/// llama.cpp's grammars slow down with each bracket that a call leaves open, and its parsers recurse into each.
const MAX_OPEN_BRACKETS: usize = 128;

#[derive(Default)]
pub struct Constraint {
    pub thoughts: Thoughts,
    pub outline: Option<Outliner>,
    pub calls: Option<Calls>,
    /// Counted if the answer may hold calls.
    pub open_brackets: Option<usize>,
}

pub struct Calls {
    grammar: CallGrammar,
    /// Some families' grammars allow several, whatever is asked for.
    ends_after_one: bool,
    has_begun: bool,
}

impl Calls {
    pub fn new(grammar: CallGrammar, may_call_several: bool) -> Self {
        Self { grammar, ends_after_one: !may_call_several, has_begun: false }
    }
}

impl Constraint {
    /// `choose` picks among the tokens whose logits are finite.
    pub fn next(
        &mut self,
        logits: &mut [f32],
        vocabulary: &Vocabulary,
        choose: impl Fn(&[f32]) -> Result<Token, ApiError>,
    ) -> Result<Token, ApiError> {
        if let Some(outline) = &mut self.outline {
            outline.forbid(logits)?;
        }
        // A call that the model only thinks about is not one.
        let is_thinking = self.thoughts.are_open();
        let mut calls = self.calls.as_mut().filter(|calls| !(calls.grammar.is_lazy && is_thinking));
        if let Some(calls) = calls.as_mut().filter(|calls| calls.ends_after_one)
            && let Some(&end) = vocabulary.ends.first()
        {
            let may_end = calls.grammar.allows(end);
            if may_end && calls.has_begun {
                return Ok(end);
            }
            calls.has_begun |= !may_end;
        }
        // In the middle of a character, the end of the thoughts has to wait.
        let due = self.thoughts.due_token().filter(|&token| logits[token as usize].is_finite());
        let mut token = due.map_or_else(|| choose(logits), Ok)?;
        if let Some(calls) = calls.as_mut()
            && !calls.grammar.allows(token)
        {
            calls.grammar.forbid(logits);
            token = choose(logits)?;
        }
        if !vocabulary.ends.contains(&token) {
            self.accept(token, vocabulary)?;
        }
        Ok(token)
    }

    fn accept(&mut self, token: Token, vocabulary: &Vocabulary) -> Result<(), ApiError> {
        if let Some(outline) = &mut self.outline {
            outline.accept(token)?;
        }
        let was_thinking = self.thoughts.are_open();
        if !was_thinking {
            self.count_brackets(vocabulary.piece(token))?;
        }
        let end_tag = self.thoughts.accept(token, vocabulary.piece(token));
        let Some(Calls { grammar, .. }) = &mut self.calls else { return Ok(()) };
        // Some families end their thoughts by opening a call.
        let seen = match end_tag {
            _ if !(grammar.is_lazy && was_thinking) => &[token][..],
            Some(end_tag) => &end_tag.tokens,
            None => &[],
        };
        let broken =
            |_| ApiError::new(500, "engine_failed", "The model began a tool call in a form that is not its own.");
        seen.iter().try_for_each(|&token| grammar.accept(token)).map_err(broken)
    }

    fn count_brackets(&mut self, piece: &[u8]) -> Result<(), ApiError> {
        let Some(open) = &mut self.open_brackets else { return Ok(()) };
        let count = |brackets: &[u8]| piece.iter().filter(|byte| brackets.contains(byte)).count();
        *open = (*open + count(b"[{")).saturating_sub(count(b"]}"));
        if *open > MAX_OPEN_BRACKETS {
            let problem = format!("cannot be used for an answer that nests more than {MAX_OPEN_BRACKETS} brackets.");
            return Err(ApiError::invalid_field("tools", problem));
        }
        Ok(())
    }
}
