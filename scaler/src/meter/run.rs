//! What is remembered of one request while it holds a slot.

use std::time::Duration;

use weir_protocol::evidence::Stretch;

/// A request that is getting a slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Start {
    pub id: u64,
    pub bytes: u32,
    pub streamed: bool,
    /// It shows the replica's speed, but is never late, and is left out of the mean request.
    pub is_flex: bool,
    /// Its time in any queue.
    pub waited: Duration,
}

/// One request that holds a slot.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub(super) id: u64,
    pub(super) bytes: u32,
    pub(super) is_flex: bool,
    pub(super) stage: Stage,
    /// The replica's counters when the stage began.
    pub(super) began: Counters,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    /// Nothing is seen until the answer's end, so `prefill`, from its start to its first token, is an estimate.
    Unstreamed { waited: Duration, prefill: Duration },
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
    pub flex_slot_micros: u64,
}

impl Counters {
    /// For a request that ran all that time, and so at least one.
    pub fn mean_running_until(self, later: Self) -> f64 {
        let micros = later.at.saturating_sub(self.at).as_micros().max(1) as f64;
        (later.slot_micros.saturating_sub(self.slot_micros) as f64 / micros).max(1.0)
    }

    /// What the replica did from this moment until a later one.
    pub fn until(self, later: Self, steps: f64, tokens: f64) -> Stretch {
        let seconds = later.at.saturating_sub(self.at).as_secs_f64();
        Stretch { prompt_bytes: (later.read_bytes - self.read_bytes).max(0.0), steps, tokens, seconds }
    }
}
