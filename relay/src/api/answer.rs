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

/// The engine's own counts so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The cached ones included.
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub generated_tokens: u32,
}

impl Usage {
    pub fn uncached_prompt_tokens(self) -> u32 {
        self.prompt_tokens.saturating_sub(self.cached_tokens)
    }

    /// A stream may tell of its prompt only once, at its start.
    #[must_use]
    pub fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(earlier) if self.prompt_tokens == 0 => Self { generated_tokens: self.generated_tokens, ..earlier },
            _ => self,
        }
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
    /// The pieces of output in an event. Each is at least one token.
    pub outputs: u32,
    pub outcome: Option<Outcome>,
    /// Present whenever the outcome is an error.
    pub error: Option<ErrorKind>,
    /// The counts, and their text.
    pub usage: Option<(Usage, &'a RawValue)>,
    pub timings: Option<EngineTimings>,
    /// The string that holds the output, if an event says nothing else.
    pub lone_text: Option<&'a RawValue>,
    /// It ends a stream that has no `[DONE]`.
    pub is_last: bool,
}

impl Reading<'_> {
    pub fn of_error(error: ErrorKind) -> Self {
        Self { outcome: Some(Outcome::Error), error: Some(error), ..Self::default() }
    }
}
