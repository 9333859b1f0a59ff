//! The speed of a modelled engine.

use crate::trace::{Arrival, span_seconds};

/// An engine's slots and timings.
///
/// It reads one prompt at a time, in chunks. Each step reads one chunk and gives every other request a token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Engine {
    pub slots: u32,
    pub prefill_tokens_per_second: f64,
    pub chunk_seconds: f64,
    pub step_seconds: f64,
    /// What each request that is generating adds to a step.
    pub step_seconds_per_request: f64,
}

impl Engine {
    pub const DEFAULT: Self = Self {
        slots: 32,
        prefill_tokens_per_second: 2500.0,
        chunk_seconds: 0.2,
        step_seconds: 0.025,
        step_seconds_per_request: 0.001,
    };
    /// The default for traces of very long prompts, such as Mooncake's.
    pub const FAST: Self = Self { prefill_tokens_per_second: 10_000.0, step_seconds: 0.015, ..Self::DEFAULT };

    pub fn prefill_seconds(&self, arrival: &Arrival) -> f64 {
        f64::from(arrival.prompt_tokens) / self.prefill_tokens_per_second
    }

    /// A request's cost in replica-seconds, on a full replica.
    pub fn work(&self, arrival: &Arrival) -> f64 {
        let per_token = self.step_seconds / f64::from(self.slots) + self.step_seconds_per_request;
        self.prefill_seconds(arrival) + f64::from(arrival.output_tokens) * per_token
    }
}

/// The trace's mean work, in replicas.
pub fn mean_work(trace: &[Arrival], engine: &Engine) -> f64 {
    trace.iter().map(|arrival| engine.work(arrival)).sum::<f64>() / span_seconds(trace)
}

impl Default for Engine {
    fn default() -> Self {
        Self::DEFAULT
    }
}
