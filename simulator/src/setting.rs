//! The conditions of a run, which are the same for every contender.

use std::time::Duration;

use weir_protocol::delays::PREFILL_ALLOWANCE;
use weir_scaler::Target;

use crate::engine::Engine;
use crate::trace::{Arrival, span_seconds};

/// The service that is modelled, and how it is scored.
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
    /// So do these: `target.timeBetweenTokens`, and the size of the requests of an endless backlog of flex work.
    pub time_between_tokens: Option<Duration>,
    pub flex: Option<Arrival>,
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
        time_between_tokens: None,
        flex: None,
    };

    pub fn unscored_seconds(&self, trace: &[Arrival]) -> f64 {
        let median = trace.get(trace.len() / 2).map_or(0.0, |arrival| arrival.seconds);
        self.warm_up.as_secs_f64().min(span_seconds(trace) / 4.0).min(median)
    }

    /// Whether an answer that took so long after its first token keeps any target for the time between tokens.
    pub fn keeps_pace(&self, arrival: &Arrival, seconds: f64) -> bool {
        let gaps = f64::from(arrival.output_tokens.saturating_sub(1));
        self.time_between_tokens.is_none_or(|most| seconds <= gaps * most.as_secs_f64() + 1e-6)
    }

    pub fn is_on_time(&self, arrival: &Arrival, first_token_seconds: f64) -> bool {
        first_token_seconds
            <= self.target.first_token.as_secs_f64() + PREFILL_ALLOWANCE * self.engine.prefill_seconds(arrival)
    }
}
