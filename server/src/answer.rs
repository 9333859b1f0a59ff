//! The parts that an answer is made of, and the ways in which it ends.

/// A piece of an answer that is ready to send.
#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Thought(String),
    Text(String),
    Call {
        id: String,
        name: String,
    },
    /// More of the last call's.
    Arguments(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    /// With its place among the request's.
    StopString(usize),
    Length,
    ToolCalls,
}

impl FinishReason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stop | Self::StopString(_) => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
        }
    }
}

/// A new id, as in `call_` and 24 hexadecimal digits.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}{:024x}", fastrand::u128(..) >> 32)
}
