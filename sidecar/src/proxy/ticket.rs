//! One request's place in the ledger, and its meters. However the request ends, dropping the ticket settles both.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use weir_protocol::error::ApiError;

use super::answer::{Outcome, Reading, Usage};
use super::ledger::{Admission, TaskId};
use super::metrics::RequestSeries;
use super::state::Proxy;

pub struct Ticket {
    proxy: Arc<Proxy>,
    series: Arc<RequestSeries>,
    id: TaskId,
    arrived: Duration,
    last_token: Option<Duration>,
    /// Generated tokens counted so far.
    tokens: u32,
    usage: Option<Usage>,
    outcome: Option<Outcome>,
}

impl Ticket {
    /// Waits for a slot. Dropping the future gives up the place in the queue.
    pub async fn acquire(proxy: &Arc<Proxy>, series: Arc<RequestSeries>) -> Result<Self, ApiError> {
        let arrived = proxy.now();
        let mut turn = None;
        let (admission, in_flight) = {
            let mut ledger = proxy.ledger.lock();
            let admission = ledger.arrive(arrived, series.caller.clone(), || {
                let (waker, receiver) = oneshot::channel();
                turn = Some(receiver);
                waker
            });
            (admission, ledger.in_flight())
        };
        proxy.metrics.tasks_in_flight.observe(in_flight.into());
        let (Admission::Running(id) | Admission::Waiting(id)) = admission else {
            series.count(Outcome::Rejected);
            return Err(ApiError::new(
                429,
                "queue_full",
                "Every slot is busy and the queue is full. Try again shortly.",
            ));
        };
        let ticket =
            Self { proxy: proxy.clone(), series, id, arrived, last_token: None, tokens: 0, usage: None, outcome: None };
        let Some(turn) = turn else {
            ticket.series.queue_wait.observe(0.0);
            return Ok(ticket);
        };
        let waited = tokio::time::timeout(proxy.max_wait, turn).await;
        ticket.series.queue_wait.observe((proxy.now() - arrived).as_secs_f64());
        if waited.is_err() {
            proxy.ledger.lock().refuse(proxy.now());
            ticket.end(Outcome::Rejected);
            let limit = humantime::format_duration(proxy.max_wait);
            return Err(ApiError::new(
                503,
                "queue_timeout",
                format!("No slot came free within {limit}. Try again shortly."),
            ));
        }
        Ok(ticket)
    }

    /// Meters one event of a stream.
    pub fn streamed(&mut self, reading: &Reading) {
        let now = self.proxy.now();
        if reading.outputs > 0 {
            match self.last_token.replace(now) {
                Some(previous) => self.series.inter_token.observe((now - previous).as_secs_f64()),
                None => {
                    self.series.time_to_first_token.observe((now - self.arrived).as_secs_f64());
                    self.proxy.ledger.lock().add_first_token(now - self.arrived);
                }
            }
            self.add_tokens(now, reading.outputs);
        }
        self.note(now, reading);
    }

    /// Meters a whole answer.
    pub fn answered(&mut self, reading: &Reading) {
        self.note(self.proxy.now(), reading);
    }

    pub fn has_outcome(&self) -> bool {
        self.outcome.is_some()
    }

    /// Frees the slot. `outcome` applies unless the engine gave a finish reason.
    pub fn end(mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }

    fn note(&mut self, now: Duration, reading: &Reading) {
        self.outcome = reading.outcome.or(self.outcome);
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
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (now, series) = (self.proxy.now(), &self.series);
        let mut ledger = self.proxy.ledger.lock();
        if let Some(next) = ledger.leave(now, self.id) {
            // If that request has just gone, its own ticket passes the slot on.
            let _ = next.send(());
        }
        series.count(self.outcome.unwrap_or(Outcome::Cancelled));
        series.duration.observe((now - self.arrived).as_secs_f64());
        if let Some(usage) = self.usage {
            ledger.add_prompt(usage.prompt_tokens.into());
            series.add_prompt(usage.prompt_tokens);
            series.take_back_generated(self.tokens.saturating_sub(usage.completion_tokens).into());
        }
        let generated = self.usage.map_or(self.tokens, |usage| usage.completion_tokens);
        if generated > 0 {
            series.request_generated_tokens.observe(generated.into());
        }
    }
}
