//! Finds the thoughts, the text and the tool calls in an answer, as it streams in.

use std::sync::Arc;

use serde::de::IgnoredAny;
use weir_protocol::error::ApiError;

use crate::answer::{FinishReason, Part, new_id};
use crate::llama::{Applied, Parsed, ParsedCall, Parser};

/// How the answers to one request are read.
pub struct Reading {
    parser: Parser,
    /// For an answer that only looked like a call, as a brace does to Llama's parser.
    without_calls: Option<Parser>,
    call_openings: Vec<String>,
    /// With no grammar, only its end shows whether a call is one.
    withholds_calls: bool,
    /// What the parser finds in the prompt's own beginning of the answer.
    prefilled: Parsed,
    /// The space that belongs to the tag that ends thoughts.
    before_end_tag: String,
    pub(super) shows_thoughts: bool,
    /// A text of a given shape does not begin with the line breaks after the thoughts.
    pub(super) trims_text: bool,
}

impl Reading {
    pub(super) fn new(plain_parser: Parser, plain: &Applied, for_calls: Option<(Parser, &Applied)>) -> Self {
        let call_openings = for_calls.as_ref().map(|(_, applied)| applied.call_openings()).unwrap_or_default();
        let withholds_calls = for_calls.as_ref().is_some_and(|(_, applied)| applied.grammar.is_empty());
        let (parser, without_calls) = match for_calls {
            Some((parser, _)) => (parser, Some(plain_parser)),
            None => (plain_parser, None),
        };
        let end_tag = plain.thoughts_ends.first().map_or("", String::as_str);
        Self {
            parser,
            without_calls,
            call_openings,
            withholds_calls,
            prefilled: Parsed::default(),
            before_end_tag: end_tag[..end_tag.len() - end_tag.trim_start().len()].into(),
            shows_thoughts: true,
            trims_text: false,
        }
    }

    pub(super) fn leave_out_the_prefilled(&mut self) {
        self.prefilled = self.parser.parse("", true).unwrap_or_default();
    }

    fn parse_partial(&self, text: &str) -> Option<Parsed> {
        let mut parsed = self.parser.parse(text, true).ok()?;
        if self.withholds_calls {
            parsed.calls.clear();
        }
        Some(parsed)
    }

    fn parse_whole(&self, text: &str, end: FinishReason, has_sent_calls: bool) -> Result<Parsed, ApiError> {
        let is_cut = end != FinishReason::Stop;
        let parsed = self.parser.parse(text, false).ok().filter(|parsed| is_cut || self.has_whole_calls(text, parsed));
        let has_opened_call = has_sent_calls || self.call_openings.iter().any(|opening| text.contains(opening));
        let as_text = || self.without_calls.as_ref().filter(|_| !has_opened_call)?.parse(text, false).ok();
        let as_far_as_it_goes = || self.parser.parse(text, true).ok().filter(|_| is_cut);
        let parsed = parsed.or_else(as_text).or_else(as_far_as_it_goes);
        parsed.ok_or_else(|| unreadable("it is not in the form of the model's chat template"))
    }

    /// The parsers take a call that ends early, and some stop without a word at one that they cannot read.
    fn has_whole_calls(&self, text: &str, parsed: &Parsed) -> bool {
        let is_lost = |opening: &String| {
            text.contains(opening) && !parsed.thoughts.contains(opening) && !parsed.text.contains(opening)
        };
        let is_whole = |call: &ParsedCall| serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        if parsed.calls.is_empty() {
            !self.call_openings.iter().any(is_lost)
        } else {
            parsed.calls.iter().all(is_whole)
        }
    }
}

/// With no [`Reading`], all is text.
pub struct Reader {
    reading: Option<Arc<Reading>>,
    text: String,
    sent: Parsed,
}

impl Reader {
    pub fn new(reading: Option<Arc<Reading>>) -> Self {
        let sent = reading.as_ref().map(|reading| reading.prefilled.clone()).unwrap_or_default();
        Self { reading, text: String::new(), sent }
    }

    pub fn push(&mut self, text: &str) {
        self.text += text;
    }

    pub fn parses(&self) -> bool {
        self.reading.is_some()
    }

    pub fn has_calls(&self) -> bool {
        !self.sent.calls.is_empty()
    }

    /// What is new since the last time. Each time costs in proportion to the whole answer so far.
    pub fn read(&mut self, end: Option<FinishReason>) -> Result<Vec<Part>, ApiError> {
        let Some(reading) = &self.reading else {
            let text = std::mem::take(&mut self.text);
            return Ok(if text.is_empty() { Vec::new() } else { vec![Part::Text(text)] });
        };
        let is_whole = end.is_some();
        let mut parsed = match end {
            None => reading.parse_partial(&self.text).unwrap_or_else(|| self.sent.clone()),
            Some(end) => reading.parse_whole(&self.text, end, self.has_calls())?,
        };
        if reading.trims_text {
            parsed.text = parsed.text.trim_start_matches('\n').into();
        }
        if let Some(thoughts) = parsed.thoughts.strip_suffix(&reading.before_end_tag) {
            parsed.thoughts.truncate(thoughts.len());
        }
        if !reading.shows_thoughts {
            parsed.thoughts.clone_from(&self.sent.thoughts);
        }
        match additions(&mut self.sent, parsed, is_whole) {
            Some(parts) => Ok(parts),
            None if is_whole => Err(unreadable("its end changes the meaning of what was already sent")),
            None => Ok(Vec::new()),
        }
    }
}

fn unreadable(cause: &str) -> ApiError {
    ApiError::new(500, "engine_failed", format!("The model's answer cannot be read: {cause}."))
}

/// Brings `sent` up to `parsed`. `None`, with no change, if they contradict each other.
fn additions(sent: &mut Parsed, mut parsed: Parsed, is_whole: bool) -> Option<Vec<Part>> {
    // Until its arguments begin, a name may still grow.
    parsed.calls.pop_if(|call| call.name.is_empty() || !is_whole && call.arguments.is_empty());
    let agrees = |sent: &str, parsed: &str| parsed.starts_with(sent) || sent.trim_end() == parsed.trim_end();
    let mut pairs = sent.calls.iter().zip(&parsed.calls);
    let calls_agree = sent.calls.len() <= parsed.calls.len()
        && pairs.all(|(sent, parsed)| sent.name == parsed.name && agrees(&sent.arguments, &parsed.arguments));
    if !(calls_agree && agrees(&sent.thoughts, &parsed.thoughts) && agrees(&sent.text, &parsed.text)) {
        return None;
    }

    let mut parts = Vec::new();
    parts.extend(extend(&mut sent.thoughts, &parsed.thoughts).map(Part::Thought));
    parts.extend(extend(&mut sent.text, &parsed.text).map(Part::Text));
    for (index, mut call) in parsed.calls.into_iter().enumerate() {
        let arguments = std::mem::take(&mut call.arguments);
        if index == sent.calls.len() {
            let id = if call.id.is_empty() { new_id("call_") } else { call.id.clone() };
            parts.push(Part::Call { id, name: call.name.clone() });
            sent.calls.push(call);
        }
        parts.extend(extend(&mut sent.calls[index].arguments, &arguments).map(Part::Arguments));
    }
    Some(parts)
}

fn extend(sent: &mut String, parsed: &str) -> Option<String> {
    let more = parsed.strip_prefix(sent.as_str()).filter(|more| !more.is_empty())?;
    *sent += more;
    Some(more.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str, call: Option<(&str, &str)>) -> Parsed {
        let call =
            call.map(|(name, arguments)| ParsedCall { id: "7".into(), name: name.into(), arguments: arguments.into() });
        Parsed { thoughts: String::new(), text: text.into(), calls: call.into_iter().collect() }
    }

    #[test]
    fn each_part_is_sent_once_and_a_call_only_with_its_whole_name() {
        let mut sent = Parsed::default();
        let call = Part::Call { id: "7".into(), name: "get_all".into() };
        for (next, expected) in [
            (parsed("Let me\n", None), vec![Part::Text("Let me\n".into())]),
            (parsed("Let me", Some(("get", ""))), vec![]),
            (parsed("Let me", Some(("get_all", "{"))), vec![call, Part::Arguments("{".into())]),
            (parsed("Let me", Some(("get_all", "{}"))), vec![Part::Arguments("}".into())]),
        ] {
            assert_eq!(additions(&mut sent, next, false), Some(expected));
        }
    }

    #[test]
    fn nothing_is_sent_that_contradicts_what_was() {
        let before = parsed("a", Some(("f", "{\"x")));
        for next in [
            parsed("b", Some(("f", "{\"x"))),
            parsed("ab", None),
            parsed("a", Some(("g", "{\"x"))),
            parsed("a", Some(("f", "{}"))),
        ] {
            let mut sent = before.clone();
            assert_eq!((additions(&mut sent, next, true), &sent), (None, &before));
        }
    }
}
