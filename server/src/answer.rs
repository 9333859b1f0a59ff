//! The parts that an answer is made of, and the ways in which it ends.

/// A piece of an answer that is ready to send.
#[derive(Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    Call { index: usize, name: String },
    Arguments { index: usize, text: String },
}

impl Part {
    pub fn text(text: String) -> Option<Self> {
        (!text.is_empty()).then_some(Self::Text(text))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

impl FinishReason {
    pub fn label(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
        }
    }
}
