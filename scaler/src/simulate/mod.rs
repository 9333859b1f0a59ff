//! Replays a trace against modelled replicas. Weir's side is the code that its sidecar, gateway and operator run, and
//! is told nothing that they would not be.

mod fleet;
mod peers;
mod replica;
mod run;
mod sweep;

use std::time::Duration;

use weir_protocol::delays::PREFILL_ALLOWANCE;

use crate::{Learned, Target};
pub use peers::Peer;
pub use run::run;
pub use sweep::{Sweep, sweep};

/// A simulated prompt's size in a request body.
pub const BYTES_PER_TOKEN: u32 = 4;

/// A trace is a list of these, in order of time from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub seconds: f64,
    pub prompt_tokens: u32,
    pub output_tokens: u32,
}

/// A replica reads one prompt at a time, in chunks. Each step reads one chunk and gives every other request a token.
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

    /// Replica-seconds, on a full replica.
    pub fn work(&self, arrival: &Arrival) -> f64 {
        let per_token = self.step_seconds / f64::from(self.slots) + self.step_seconds_per_request;
        self.prefill_seconds(arrival) + f64::from(arrival.output_tokens) * per_token
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub engine: Engine,
    pub target: Target,
    pub cold_start: Duration,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// `None`: twice what the mean work needs.
    pub first_replicas: Option<u32>,
    /// Whether those are only created at the start, as a new service's are. It needs a gateway to hold requests.
    pub starts_cold: bool,
    /// This much of the start is not scored, but never more than a quarter of the trace's time, or half its requests.
    pub warm_up: Duration,
    pub streamed: bool,
    /// These two apply to Weir alone: `queue.maxLength` in all its gateways, and `scaling.scaleDownDelay`.
    pub max_queue: u32,
    pub scale_down_delay: Option<Duration>,
}

impl Setting {
    pub const DEFAULT: Self = Self {
        engine: Engine::DEFAULT,
        target: Target::DEFAULT,
        cold_start: Duration::from_secs(60),
        min_replicas: 1,
        max_replicas: 48,
        first_replicas: None,
        starts_cold: false,
        warm_up: Duration::from_secs(600),
        streamed: true,
        // That of two gateways.
        max_queue: 512,
        scale_down_delay: None,
    };

    pub fn unscored_seconds(&self, trace: &[Arrival]) -> f64 {
        let median = trace.get(trace.len() / 2).map_or(0.0, |arrival| arrival.seconds);
        self.warm_up.as_secs_f64().min(span_seconds(trace) / 4.0).min(median)
    }

    pub fn is_on_time(&self, arrival: &Arrival, first_token_seconds: f64) -> bool {
        first_token_seconds
            <= self.target.first_token.as_secs_f64() + PREFILL_ALLOWANCE * self.engine.prefill_seconds(arrival)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// Each request goes at once to the replica with the fewest in flight, and waits there.
    FewestInFlight,
    Gateway,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contender {
    /// With `None`, the headroom tunes itself.
    Weir {
        headroom: Option<f64>,
    },
    Static {
        replicas: u32,
    },
    /// `target` is requests in flight for each replica. `slowness` multiplies the peer's windows and delays.
    Peer {
        peer: Peer,
        target: f64,
        slowness: f64,
        routing: Routing,
    },
}

impl Contender {
    /// With the peer's own timing and routing.
    pub fn of_peer(peer: Peer, target: f64) -> Self {
        Self::Peer { peer, target, slowness: 1.0, routing: Routing::FewestInFlight }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Each is billed from its creation to its exit.
    pub mean_replicas: f64,
    /// The share of the scored requests that were on time.
    pub attainment: f64,
    /// For each request of the trace, the seconds to its first token. Infinite if it was refused.
    pub first_token_seconds: Vec<f64>,
    /// The first request that is scored.
    pub first_scored: usize,
    /// The count that was asked for in each second.
    pub counts: Vec<u32>,
    pub learned: Option<Learned>,
}

impl Outcome {
    /// Of the scored requests' times to the first token. Each share is from 0 to 1.
    pub fn percentiles<const N: usize>(&self, shares: [f64; N]) -> [f64; N] {
        let mut times = self.first_token_seconds[self.first_scored..].to_vec();
        times.sort_unstable_by(f64::total_cmp);
        shares.map(|share| {
            times.get((times.len().saturating_sub(1) as f64 * share).round() as usize).copied().unwrap_or(0.0)
        })
    }
}

/// In replicas.
pub fn mean_work(trace: &[Arrival], engine: &Engine) -> f64 {
    trace.iter().map(|arrival| engine.work(arrival)).sum::<f64>() / span_seconds(trace)
}

pub fn span_seconds(trace: &[Arrival]) -> f64 {
    trace.last().map_or(0.0, |last| last.seconds).max(1.0)
}
