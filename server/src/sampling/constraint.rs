//! Everything that rules tokens out to give an answer its form.

use weir_protocol::error::ApiError;

use super::nesting::{MAX_DEPTH, Nesting};
use super::thoughts::Thoughts;
use crate::llama::CallGrammar;
use crate::outline::Outliner;
use crate::vocabulary::{Token, Vocabulary};

#[derive(Default)]
pub struct Constraint {
    pub thoughts: Thoughts,
    pub outline: Option<Outliner>,
    pub calls: Option<Calls>,
    /// Followed if the answer may hold calls.
    pub nesting: Option<Nesting>,
    /// Those that would open a call, if none may be made.
    pub forbidden: Vec<Token>,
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

    /// A call that the model only thinks about is not one. A grammar that is not lazy has the thoughts in it.
    fn listens(&self, is_thinking: bool) -> bool {
        !is_thinking || !self.grammar.is_lazy
    }

    /// Whether the one call that is allowed has just been completed.
    fn are_over(&mut self, end: Token) -> bool {
        if !self.ends_after_one {
            return false;
        }
        let may_end = self.grammar.allows(end);
        self.has_begun |= !may_end;
        self.has_begun && may_end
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
        for &token in &self.forbidden {
            logits[token as usize] = f32::NEG_INFINITY;
        }
        if let Some(outline) = &mut self.outline {
            outline.forbid(logits)?;
        }
        let mut calls = self.calls.as_mut().filter(|calls| calls.listens(self.thoughts.are_open()));
        if let (Some(calls), Some(&end)) = (&mut calls, vocabulary.ends.first())
            && calls.are_over(end)
        {
            return Ok(end);
        }
        // In the middle of a character, the end of the thoughts has to wait.
        let due = self.thoughts.due_token().filter(|&token| logits[token as usize].is_finite());
        let mut token = due.map_or_else(|| choose(logits), Ok)?;
        if let Some(calls) = calls
            && !calls.grammar.allows(token)
        {
            calls.grammar.forbid(logits);
            token = choose(logits)?;
        }
        if !vocabulary.ends.contains(&token) {
            self.accept(token, vocabulary.piece(token))?;
        }
        Ok(token)
    }

    fn accept(&mut self, token: Token, piece: &[u8]) -> Result<(), ApiError> {
        if let Some(outline) = &mut self.outline {
            outline.accept(token)?;
        }
        let was_thinking = self.thoughts.are_open();
        if !was_thinking && self.nesting.as_mut().is_some_and(|nesting| !nesting.push(piece)) {
            let problem = format!("cannot be used for an answer that nests more than {MAX_DEPTH} brackets.");
            return Err(ApiError::invalid_field("tools", problem));
        }
        let end_tag = self.thoughts.accept(token, piece);
        let Some(calls) = &mut self.calls else { return Ok(()) };
        let seen = match end_tag {
            _ if calls.listens(was_thinking) => &[token][..],
            // Some families end their thoughts by opening a call.
            Some(end_tag) => &end_tag.tokens,
            None => &[],
        };
        let broken =
            |_| ApiError::new(500, "engine_failed", "The model began a tool call in a form that is not its own.");
        seen.iter().try_for_each(|&token| calls.grammar.accept(token)).map_err(broken)
    }
}
