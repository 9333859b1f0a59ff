//! What is remembered of one request while it holds a slot.

use std::time::Duration;

use weir_protocol::evidence::Stretch;

/// One request that holds a slot.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub(super) id: u64,
    pub(super) bytes: u32,
    pub(super) stage: Stage,
    /// The replica's counters when the stage began.
    pub(super) began: Counters,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// Nothing is seen until the answer's end, so the time from arrival to the first token is an estimate.
    Unstreamed { first_token: Duration },
    /// A stream before its first token. `waited` is its time in queues.
    Prefill { waited: Duration },
    /// A stream after its first token. `prefill` is evidence only if the tokens prove to be live.
    Decode { prefill: Stretch },
}

/// The counts of an answer that ran to its end.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// False if the engine kept its tokens back, so that their times say nothing.
    pub live: bool,
}

/// The replica's counters at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counters {
    pub at: Duration,
    pub read_bytes: f64,
    pub tokens: u64,
    pub slot_micros: u64,
}

impl Counters {
    /// What the replica did from this moment until a later one.
    pub fn until(self, later: Self, steps: f64, tokens: f64) -> Stretch {
        let seconds = later.at.saturating_sub(self.at).as_secs_f64();
        Stretch { prompt_bytes: (later.read_bytes - self.read_bytes).max(0.0), steps, tokens, seconds }
    }
}
