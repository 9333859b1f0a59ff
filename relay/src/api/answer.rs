//! The little that a proxy needs to know about an answer, or about one event of a streamed answer.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::errors::ErrorKind;

/// How a request ended: the `outcome` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[serde(alias = "eos_token", alias = "stop_sequence")]
    Stop,
    Length,
    #[serde(alias = "function_call")]
    ToolCalls,
    ContentFilter,
    #[serde(alias = "abort")]
    Error,
    #[serde(skip)]
    Cancelled,
    #[serde(skip)]
    Rejected,
    /// Any other finish reason, so that the engine cannot add label values.
    #[serde(other)]
    Other,
}

impl Outcome {
    pub const COUNT: usize = Self::Other as usize + 1;

    /// Whether the engine brought the answer to its end.
    pub fn is_finish(self) -> bool {
        !matches!(self, Self::Error | Self::Cancelled | Self::Rejected)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
            Self::ContentFilter => "content_filter",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::Rejected => "rejected",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub prompt_tokens: u32,
    pub completion_tokens: u32,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u32>,
}

impl Usage {
    pub fn uncached_prompt_tokens(self) -> u32 {
        self.prompt_tokens
            .saturating_sub(self.prompt_tokens_details.and_then(|details| details.cached_tokens).unwrap_or(0))
    }
}

/// The `timings` that llama-server and weir-server add to an answer.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct EngineTimings {
    prompt_ms: f64,
}

impl EngineTimings {
    pub fn prefill(self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.prompt_ms / 1000.0).ok()
    }
}

#[derive(Debug, Default)]
pub struct Reading<'a> {
    /// A stream's later events may leave it out.
    pub id: Option<&'a str>,
    pub choices: usize,
    /// Choices whose `text` or `delta` holds output. Each is at least one token.
    pub outputs: u32,
    pub outcome: Option<Outcome>,
    /// Present whenever the outcome is an error.
    pub error: Option<ErrorKind>,
    /// The counts, and their text.
    pub usage: Option<(Usage, &'a RawValue)>,
    pub timings: Option<EngineTimings>,
    /// The string that holds the output, if an event says nothing else.
    pub lone_text: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    timings: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    finish_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    reasoning: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

impl<'a> Choice<'a> {
    fn outputs(&self) -> impl Iterator<Item = &'a RawValue> {
        let delta = self
            .delta
            .iter()
            .flat_map(|delta| [delta.content, delta.reasoning_content, delta.reasoning, delta.tool_calls]);
        delta.chain([self.text]).flatten().filter(|value| !matches!(value.get(), r#""""# | "[]"))
    }

    fn outcome(&self) -> Option<Outcome> {
        // Some engines write "" where OpenAI writes null.
        serde_json::from_str(self.finish_reason.filter(|reason| reason.get() != r#""""#)?.get()).ok()
    }
}

/// Text that is not in OpenAI's form reads as empty: the client still gets it.
pub fn read(text: &[u8]) -> Reading<'_> {
    // As text, so that each field is not checked for UTF-8 again.
    let Ok(text) = str::from_utf8(text) else { return Reading::default() };
    let Ok(answer) = serde_json::from_str::<Answer<'_>>(text) else { return Reading::default() };
    let choices = answer.choices.unwrap_or_default();
    let outcome = answer.error.map(|_| Outcome::Error).or_else(|| choices.iter().find_map(Choice::outcome));
    let error_kind = || answer.error.map_or(ErrorKind::Failed, ErrorKind::of_event);
    let says_no_more = choices.len() == 1 && outcome.is_none() && answer.usage.is_none() && answer.timings.is_none();
    let first_output = choices.first().and_then(|choice| choice.outputs().next());
    Reading {
        lone_text: first_output.filter(|output| says_no_more && output.get().starts_with('"')),
        choices: choices.len(),
        outputs: choices.iter().map(|choice| u32::from(choice.outputs().next().is_some())).sum(),
        outcome,
        error: (outcome == Some(Outcome::Error)).then(error_kind),
        usage: answer.usage.and_then(|raw| Some((serde_json::from_str(raw.get()).ok()?, raw))),
        id: answer.id.map(|id| id.get().trim_matches('"')),
        timings: answer.timings.and_then(|raw| serde_json::from_str(raw.get()).ok()),
    }
}

/// Reads only the `usage`, from a piece of an answer that is too large to hold.
pub fn read_piece(piece: &[u8]) -> Reading<'_> {
    const KEY: &[u8] = br#""usage""#;
    let usage = memchr::memmem::rfind(piece, KEY).and_then(|start| {
        let value = piece[start + KEY.len()..].trim_ascii_start().strip_prefix(b":")?;
        let raw = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()?;
        Some((serde_json::from_str(raw.get()).ok()?, raw))
    });
    Reading { usage, ..Reading::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_and_empty_deltas_are_not_output() {
        for (choice, outputs) in [
            (r#"{"delta":{"role":"assistant","content":null}}"#, 0),
            (r#"{"delta":{"content":"","tool_calls":[]}}"#, 0),
            (r#"{"text":""}"#, 0),
            (r#"{"delta":{"content":"\n"}}"#, 1),
            (r#"{"delta":{"reasoning_content":"so"}}"#, 1),
            (r#"{"delta":{"tool_calls":[{"index":0}]}}"#, 1),
            (r#"{"text":"a"},{"text":"b"}"#, 2),
        ] {
            assert_eq!(read(format!(r#"{{"choices":[{choice}]}}"#).as_bytes()).outputs, outputs, "{choice}");
        }
    }

    #[test]
    fn finish_reasons_map_to_a_fixed_set() {
        for (reason, outcome) in [
            ("null", None),
            (r#""""#, None),
            (r#""length""#, Some(Outcome::Length)),
            (r#""eos_token""#, Some(Outcome::Stop)),
            (r#""rejected""#, Some(Outcome::Other)),
        ] {
            assert_eq!(read(format!(r#"{{"choices":[{{"finish_reason":{reason}}}]}}"#).as_bytes()).outcome, outcome);
        }
        assert_eq!(read(br#"{"error":{"message":"x"}}"#).outcome, Some(Outcome::Error));
    }
}
