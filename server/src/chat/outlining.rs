//! Finds where a shaped text or a required call goes in an answer, by asking the family's own parser.

use weir_protocol::error::ApiError;

use super::conversation::Calling;
use super::rendering::Rendered;
use crate::llama::Parser;
use crate::outline::{Format, Outline, Preface};
use crate::sampling::thoughts::Phase;

#[derive(Default)]
pub struct Outlined {
    pub outline: Option<Outline>,
    /// The family wraps its text in a way that is not known here. The answer is then the shaped text and nothing else.
    pub is_bare: bool,
}

pub fn outline(
    format: Option<Format>,
    calling: &Calling,
    phase: &Phase,
    plain: &Rendered,
    for_calls: Option<&Rendered>,
    bridge: &str,
) -> Result<Outlined, ApiError> {
    let format = format.filter(|_| !calling.is_required);
    let mut call_openings = for_calls.map(|it| it.applied.call_openings()).unwrap_or_default();
    if calling.is_required && call_openings.is_empty() && for_calls.is_some_and(|it| opens_with_a_brace(&it.parser)) {
        call_openings.push("{".into());
    }
    if format.is_none() && (!calling.is_required || call_openings.is_empty()) {
        return Ok(Outlined::default());
    }

    let can_begin = *phase != Phase::Thinking && is_text_after(&plain.parser, "");
    let preface = preface(phase, plain, !can_begin, bridge, &call_openings);
    let Some(format) = format else {
        // The bridge leads to text, and not to a call.
        let preface =
            preface.map(|preface| Preface { bridge: String::new(), is_required: *phase == Phase::Thinking, ..preface });
        return Ok(Outlined { outline: Some(Outline { preface, format: None, call_openings }), is_bare: false });
    };
    let leads_to_text = |it: &Preface| is_text_after(&plain.parser, &format!("{}x{}{}", it.start, it.end, it.bridge));
    let preface = preface.filter(leads_to_text);
    let is_bare = preface.is_none() && !can_begin;
    if for_calls.is_some() && (is_bare || call_openings.is_empty()) {
        let problem =
            r#"cannot be combined with `tools` for this model, unless `tool_choice` is "none" or "required"."#;
        return Err(ApiError::invalid_field(format.field, problem));
    }
    Ok(Outlined { outline: Some(Outline { preface, format: Some(format), call_openings }), is_bare })
}

fn is_text_after(parser: &Parser, before: &str) -> bool {
    parser.parse(&format!("{before}7"), false).is_ok_and(|parsed| parsed.text.trim() == "7")
}

/// Llama's calls have no tag.
fn opens_with_a_brace(parser: &Parser) -> bool {
    parser.parse("7{", true).is_ok_and(|parsed| parsed.text == "7")
}

fn preface(
    phase: &Phase,
    plain: &Rendered,
    is_required: bool,
    bridge: &str,
    call_openings: &[String],
) -> Option<Preface> {
    let start = match phase {
        Phase::MayStart(start) => start.clone(),
        Phase::Thinking => String::new(),
        Phase::Bridge | Phase::Over => return None,
    };
    let ends = &plain.applied.thoughts_ends;
    let call_ends = ends.iter().filter(|end| call_openings.contains(end)).cloned().collect();
    Some(Preface { start, end: ends.first()?.trim().into(), is_required, bridge: bridge.into(), call_ends })
}
