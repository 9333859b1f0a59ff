//! From a conversation to a prompt, and to the means of constraining and reading the answer.
//! What differs between families of models is left to llama.cpp's `common` library.

mod conversation;
mod outlining;
mod reader;
mod rendering;
mod templates;
mod tool_schema;

use std::sync::Arc;

use weir_protocol::error::ApiError;

pub use conversation::{Calling, Chat, Conversation, Ending, ThoughtsField, text_of};
pub use reader::{Reader, Reading};
pub use templates::Templates;

use crate::llama::{Applied, CallGrammar, Tokenizer};
use crate::outline::{Format, Outline, Shape};
use crate::sampling::constraint::{Calls, Constraint};
use crate::sampling::thoughts::{EndTag, Phase, Thoughts};
use outlining::Outlined;
use rendering::{Rendered, no_grammar};

/// A conversation that is ready to be answered.
pub struct Turn {
    /// Escaped.
    pub prompt: String,
    pub stops: Vec<String>,
    pub outline: Option<Outline>,
    /// `None` if all of the answer is text.
    pub reading: Option<Arc<Reading>>,
    thoughts: Thoughts,
    /// If tools may be called.
    for_calls: Option<Applied>,
    may_call_several: bool,
}

impl Turn {
    pub fn new(
        mut chat: Chat,
        format: Option<Format>,
        templates: &Templates,
        tokenizer: &Tokenizer,
    ) -> Result<Self, ApiError> {
        if let Some(Format { shape: Shape::Json(schema), .. }) = &format {
            // DeepSeek's template shows it to the model.
            chat.conversation.variables.entry("response_format").or_insert(schema.clone());
        }
        let (plain, for_calls) = rendering::render(&mut chat, templates, tokenizer)?;
        let ending = chat.conversation.ending;
        let Applied { generation_prompt, thoughts_start, thoughts_ends, .. } = &plain.applied;
        let mut phase = Phase::after(generation_prompt, thoughts_start, thoughts_ends);
        if ending == Ending::Continuation && phase != Phase::Thinking {
            phase = Phase::Over;
        }
        let Outlined { outline, is_bare } =
            outlining::outline(format, &chat.calling, &phase, &plain, for_calls.as_ref(), &templates.bridge)?;
        let end_tag = |text: &String| EndTag { text: text.clone(), tokens: tokenizer.spell(text) };
        let thoughts = if is_bare {
            Thoughts::default()
        } else {
            Thoughts::new(phase, thoughts_ends.iter().map(end_tag).collect(), chat.thoughts_budget)
        };

        let has_markers = for_calls.is_some() || !plain.applied.markers.is_empty() || plain.applied.can_think;
        // With no generation prompt, the model itself writes what the parser expects to be given.
        let needs_parser = has_markers && !is_bare && ending != Ending::Nothing;
        let before_end_tag = thoughts_ends.first().map(|end| end.replace(end.trim_start(), "")).unwrap_or_default();
        let (for_calls, parser, without_calls) = match for_calls {
            Some(Rendered { applied, parser }) => (Some(applied), parser, Some(plain.parser)),
            None => (None, plain.parser, None),
        };
        let prefilled = if ending == Ending::Continuation { parser.parse("", true).ok() } else { None };
        let reading = Reading {
            parser,
            without_calls,
            call_openings: for_calls.as_ref().map(Applied::call_openings).unwrap_or_default(),
            prefilled: prefilled.unwrap_or_default(),
            shows_thoughts: chat.thoughts != ThoughtsField::Nowhere,
            before_end_tag,
            trims_text: outline.as_ref().is_some_and(|outline| outline.preface.is_some()),
        };
        Ok(Self {
            prompt: plain.applied.prompt,
            stops: plain.applied.stops,
            outline,
            reading: needs_parser.then(|| Arc::new(reading)),
            thoughts,
            for_calls,
            may_call_several: chat.calling.may_call_several,
        })
    }

    /// Each choice needs its own.
    pub fn constraint(&self, tokenizer: &Tokenizer) -> Result<Constraint, ApiError> {
        let with_grammar = self.for_calls.as_ref().filter(|applied| !applied.grammar.is_empty());
        let grammar = with_grammar.map(|applied| CallGrammar::new(tokenizer, applied)).transpose();
        let grammar = grammar.map_err(|error| no_grammar(&error.to_string()))?;
        Ok(Constraint {
            thoughts: self.thoughts.clone(),
            outline: None,
            calls: grammar.map(|grammar| Calls::new(grammar, self.may_call_several)),
            open_brackets: self.for_calls.is_some().then_some(0),
        })
    }
}
