//! From a conversation to a prompt, and to the means of constraining and reading the answer.
//! What differs between families of models is left to llama.cpp's `common` library.

mod adapting;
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
use crate::sampling::nesting::Nesting;
use crate::sampling::thoughts::{EndTag, Phase, Thoughts};
use crate::vocabulary::Token;
use outlining::Outlined;
use rendering::no_grammar;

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
    forbidden: Vec<Token>,
}

impl Turn {
    pub fn new(
        mut chat: Chat,
        mut format: Option<Format>,
        templates: &Templates,
        tokenizer: &Tokenizer,
    ) -> Result<Self, ApiError> {
        if let Some(Format { shape: Shape::Json(schema), .. }) = &format {
            // DeepSeek's template shows it to the model.
            chat.conversation.variables.entry("response_format").or_insert(schema.clone());
        }
        let bars_calls = !chat.conversation.tools.is_empty() && chat.calling.callable.is_empty();
        if bars_calls && !templates.bridge.is_empty() && chat.conversation.ending == Ending::NewTurn {
            // For gpt-oss it is the bridge that tells text from a call.
            format.get_or_insert(Format { field: "tool_choice", shape: Shape::Regex("(?s:.+)".into()) });
        }
        let openings = templates.call_openings.iter().filter(|_| bars_calls).map(|text| tokenizer.spell(text.trim()));
        let forbidden = openings.filter(|tokens| tokens.len() == 1).flatten().collect();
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
            Thoughts::new(
                phase,
                thoughts_ends.iter().map(end_tag).collect(),
                templates.bridge.clone(),
                chat.thoughts_budget,
            )
        };

        let has_markers = for_calls.is_some() || !plain.applied.markers.is_empty() || plain.applied.can_think;
        // With no generation prompt, the model itself writes what the parser expects to be given.
        let needs_parser = has_markers && !is_bare && ending != Ending::Nothing;
        let (for_calls, call_parser) = for_calls.map(|it| (it.applied, it.parser)).unzip();
        let mut reading = Reading::new(plain.parser, &plain.applied, call_parser.zip(for_calls.as_ref()));
        reading.shows_thoughts = chat.thoughts != ThoughtsField::Nowhere;
        reading.trims_text = outline.as_ref().is_some_and(|outline| outline.preface.is_some());
        if ending == Ending::Continuation {
            reading.leave_out_the_prefilled();
        }
        Ok(Self {
            prompt: plain.applied.prompt,
            stops: plain.applied.stops,
            outline,
            reading: needs_parser.then(|| Arc::new(reading)),
            thoughts,
            for_calls,
            may_call_several: chat.calling.may_call_several,
            forbidden,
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
            nesting: self.for_calls.is_some().then(Nesting::default),
            forbidden: self.forbidden.clone(),
        })
    }
}
