//! The requests that a run replays.

/// A simulated prompt's size in a request body.
const BYTES_PER_TOKEN: u32 = 4;

/// One request. A trace is a list of these, in order of time from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arrival {
    pub seconds: f64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

impl Arrival {
    pub(crate) fn prompt_bytes(&self) -> u32 {
        self.prompt_tokens.saturating_mul(BYTES_PER_TOKEN)
    }
}

/// The trace's length, and at least a second.
pub fn span_seconds(trace: &[Arrival]) -> f64 {
    trace.last().map_or(0.0, |last| last.seconds).max(1.0)
}
