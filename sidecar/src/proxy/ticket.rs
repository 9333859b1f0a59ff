//! One request's place in the ledger, and its meters. However the request ends, dropping the ticket settles both.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::sync::oneshot;
use weir_protocol::error::ApiError;
use weir_protocol::offer::{PATIENCE, Refusal, Terms};
use weir_relay::api::answer::{EngineTimings, Outcome, Reading, Usage};
use weir_relay::api::routes::RequestType;
use weir_scaler::Finish;

use super::engine::EngineState;
use super::ledger::{Admission, Arrival, TaskId};
use super::metrics::RequestSeries;
use super::state::Proxy;
use super::statistics::{Ended, Timings};
use super::views;

const MAX_ANSWER_ID_BYTES: usize = 128;
/// Speculation puts a few tokens in an event. With more, the engine held its output back, as for a tool call.
const MAX_LIVE_TOKENS_PER_EVENT: u32 = 8;

pub struct Ticket {
    proxy: Arc<Proxy>,
    series: Arc<RequestSeries>,
    pub id: TaskId,
    arrived: Duration,
    offer: Option<Terms>,
    started: Option<Duration>,
    /// When the first and the latest streamed token came.
    token_times: Option<(Duration, Duration)>,
    /// Events that held output.
    events: u32,
    /// Generated tokens counted so far.
    tokens: u32,
    answer_id: Option<Box<str>>,
    usage: Option<Usage>,
    engine_timings: Option<EngineTimings>,
    outcome: Option<Outcome>,
}

pub enum Denial {
    Error(ApiError),
    /// Of a gateway's offer. The request is still the gateway's, and nothing here counts it.
    Refusal(Refusal),
}

impl Ticket {
    /// Waits for a slot. Dropping the future gives up the place in the queue.
    pub async fn acquire(proxy: &Arc<Proxy>, series: Arc<RequestSeries>, arrival: Arrival) -> Result<Self, Denial> {
        let stalled = || {
            Denial::Error(ApiError::new(
                503,
                "engine_stalled",
                "The engine has stopped making progress. Try again shortly.",
            ))
        };
        let offer = arrival.offer;
        if offer.is_some() && !proxy.is_ready() {
            return Err(Denial::Refusal(Refusal::Unavailable));
        } else if *proxy.engine_state.borrow() == EngineState::Stalled {
            series.turned_away(Outcome::Error);
            return Err(stalled());
        }
        let arrived = proxy.now();
        let mut turn = None;
        let (admission, in_flight) = {
            let mut ledger = proxy.ledger.lock();
            let admission = ledger.arrive(arrived, arrival, || {
                let (waker, receiver) = oneshot::channel();
                turn = Some(receiver);
                waker
            });
            (admission, ledger.in_flight())
        };
        if offer.is_none() || matches!(admission, Admission::Running(_)) {
            proxy.metrics.tasks_in_flight.observe(in_flight.into());
        }
        let mut ticket = match admission {
            Admission::Running(id) | Admission::Waiting(id) => Self::new(proxy.clone(), series, id, arrived, offer),
            Admission::Refused(refusal) => return Err(Denial::Refusal(refusal)),
            Admission::QueueFull => {
                series.turned_away(Outcome::Rejected);
                return Err(Denial::Error(ApiError::queue_full()));
            }
        };
        let Some(turn) = turn else {
            ticket.started = Some(arrived);
            return Ok(ticket);
        };
        match tokio::time::timeout(if offer.is_some() { PATIENCE } else { proxy.max_wait }, turn).await {
            Ok(Ok(())) => {
                ticket.started = Some(proxy.now());
                Ok(ticket)
            }
            _ if offer.is_some() => Err(Denial::Refusal(Refusal::Full)),
            Ok(Err(_evicted)) => {
                ticket.fail();
                Err(stalled())
            }
            Err(_timeout) => {
                proxy.ledger.lock().refuse(proxy.now());
                ticket.end(Outcome::Rejected);
                Err(Denial::Error(ApiError::queue_timeout(proxy.max_wait)))
            }
        }
    }

    fn new(proxy: Arc<Proxy>, series: Arc<RequestSeries>, id: TaskId, arrived: Duration, offer: Option<Terms>) -> Self {
        Self {
            proxy,
            series,
            id,
            arrived,
            offer,
            started: None,
            token_times: None,
            events: 0,
            tokens: 0,
            answer_id: None,
            usage: None,
            engine_timings: None,
            outcome: None,
        }
    }

    /// Meters one event of a stream.
    pub fn streamed(&mut self, reading: &Reading<'_>) {
        let now = self.proxy.now();
        if reading.outputs > 0 {
            match &mut self.token_times {
                Some((_, latest)) => {
                    self.series.inter_token.observe((now - std::mem::replace(latest, now)).as_secs_f64())
                }
                None => self.first_token(now),
            }
            self.events = self.events.saturating_add(reading.outputs);
            self.add_tokens(now, reading.outputs);
        }
        self.note(now, reading);
    }

    /// Meters a whole answer.
    pub fn answered(&mut self, reading: &Reading<'_>) {
        self.note(self.proxy.now(), reading);
    }

    /// The engine has found fault with the request. If it runs nothing else, it has done all that it was asked.
    pub fn found_invalid(&self) {
        let mut ledger = self.proxy.ledger.lock();
        if ledger.in_flight() == 1 {
            ledger.note_progress(self.proxy.now());
        }
    }

    /// False while the client, not the engine, is what a stream waits for.
    pub fn set_awaiting_engine(&self, awaiting: bool) {
        self.proxy.ledger.lock().set_awaiting_engine(self.id, awaiting);
    }

    pub fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    /// `usage`, a JSON object, with this request's timings added.
    pub fn with_timings(&self, usage: &str) -> String {
        let timings = self.timings(self.proxy.now());
        let likely_prefill = timings.prompt_tokens.and_then(|tokens| self.proxy.history.lock().likely_prefill(tokens));
        let mut fields: Map<String, Value> = serde_json::from_str(usage).unwrap_or_default();
        fields.extend(views::timing_fields(&timings, likely_prefill, &self.proxy.pod_name));
        Value::Object(fields).to_string()
    }

    /// Frees the slot. `outcome` applies unless the engine gave a finish reason.
    pub fn end(mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }

    /// Frees the slot, and counts an error whatever the engine has said.
    pub fn fail(mut self) {
        self.outcome = Some(Outcome::Error);
    }

    fn first_token(&mut self, now: Duration) {
        self.token_times = Some((now, now));
        self.series.time_to_first_token.observe(self.age(now).as_secs_f64());
        self.proxy.ledger.lock().add_first_token(now, self.id, (!self.is_probe()).then(|| self.age(now)));
    }

    /// With its wait at a gateway.
    fn age(&self, now: Duration) -> Duration {
        now - self.arrived + self.offer.unwrap_or_default().waited()
    }

    fn generated_tokens(&self) -> u32 {
        self.usage.map_or(self.tokens, |usage| usage.completion_tokens)
    }

    fn was_held_back(&self) -> bool {
        self.generated_tokens()
            > self.events.saturating_sub(1).saturating_mul(MAX_LIVE_TOKENS_PER_EVENT).saturating_add(1)
    }

    fn is_probe(&self) -> bool {
        self.proxy.probe_callers.iter().any(|probe| **probe == *self.series.caller)
    }

    fn note(&mut self, now: Duration, reading: &Reading<'_>) {
        self.outcome = reading.outcome.or(self.outcome);
        self.engine_timings = reading.timings.or(self.engine_timings);
        if self.answer_id.is_none() {
            self.answer_id = reading.id.filter(|id| id.len() <= MAX_ANSWER_ID_BYTES).map(Into::into);
        }
        if let Some((usage, _)) = reading.usage {
            self.usage = Some(usage);
            // An event may have held several tokens.
            self.add_tokens(now, usage.completion_tokens.saturating_sub(self.tokens));
        }
    }

    fn add_tokens(&mut self, now: Duration, tokens: u32) {
        if tokens > 0 {
            self.tokens = self.tokens.saturating_add(tokens);
            self.series.add_generated(tokens.into());
            self.proxy.ledger.lock().add_generated(now, self.id, tokens.into());
        }
    }

    /// A stream shows where its prefill ends. For a whole answer only the engine can tell.
    fn timings(&self, now: Duration) -> Timings {
        let started = self.started.unwrap_or(now);
        let (prefill, generation) = match (
            self.token_times.filter(|_| !self.was_held_back()),
            self.engine_timings.and_then(EngineTimings::prefill),
        ) {
            _ if self.series.kind == RequestType::Embedding => (Some(now - started), Duration::ZERO),
            (Some((first, latest)), _) => (Some(first - started), latest - first),
            (None, Some(prefill)) => (Some(prefill.min(now - started)), (now - started).saturating_sub(prefill)),
            (None, None) => (None, now - started),
        };
        Timings {
            queue_wait: self.age(started),
            prefill,
            generation,
            prompt_tokens: self.usage.map(|usage| usage.prompt_tokens),
            prefilled_tokens: self.usage.map(Usage::uncached_prompt_tokens),
            generated_tokens: self.generated_tokens(),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let now = self.proxy.now();
        let (timings, outcome) = (self.timings(now), self.outcome.unwrap_or(Outcome::Cancelled));
        let overcount = self.tokens.saturating_sub(timings.generated_tokens).into();
        {
            let mut ledger = self.proxy.ledger.lock();
            ledger.take_back_generated(overcount);
            ledger.add_prompt(now, timings.prompt_tokens.unwrap_or(0).into());
            if outcome.is_finish() && !self.is_probe() {
                let (prompt_tokens, output_tokens) = (timings.prompt_tokens.unwrap_or(0), timings.generated_tokens);
                ledger.measure(now, self.id, Finish { prompt_tokens, output_tokens, live: !self.was_held_back() });
            }
            if let Some(next) = ledger.leave(now, self.id) {
                // If that request has just gone, its own ticket passes the slot on.
                let _ = next.send(());
            }
            if outcome.is_finish() {
                ledger.note_progress(now);
            }
        }
        if self.offer.is_some() && self.started.is_none() {
            return;
        }
        self.series.take_back_generated(overcount);
        self.series.ended(outcome, self.age(now), &timings);
        let ended = Ended {
            id: self.id,
            answer_id: self.answer_id.take(),
            caller: self.series.caller.clone(),
            kind: self.series.kind,
            outcome,
            timings,
        };
        self.proxy.history.lock().record(ended, self.is_probe());
    }
}
