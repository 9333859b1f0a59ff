//! A modelled sidecar, which feeds the real [`Meter`].

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::report::Totals;
use weir_scaler::{Finish, Meter, Run};

use crate::replica::Replica;
use crate::trace::Arrival;

#[derive(Default)]
pub struct Sidecar {
    pub meter: Meter,
    totals: Totals,
    reported: Totals,
    runs: HashMap<usize, Run>,
    counted_until: f64,
    /// The tokens of an unstreamed answer are seen only at its end.
    is_unstreamed: bool,
}

impl Sidecar {
    pub fn start(&mut self, now: f64, replica: &Replica, request: usize, arrival: &Arrival, streamed: bool) {
        self.is_unstreamed = !streamed;
        let waited = Duration::from_secs_f64(now - arrival.seconds);
        let now = self.catch_up(now, replica);
        let run = self.meter.start(now, &self.totals, request as u64, arrival.prompt_bytes(), streamed, waited);
        self.runs.insert(request, run);
    }

    pub fn first_token(&mut self, now: f64, replica: &Replica, request: usize) {
        let now = self.catch_up(now, replica);
        if let Some(run) = self.runs.get_mut(&request) {
            self.meter.first_token(now, &mut self.totals, run);
        }
    }

    pub fn end(&mut self, now: f64, replica: &Replica, request: usize, arrival: &Arrival) {
        let now = self.catch_up(now, replica);
        let Arrival { prompt_tokens, output_tokens, .. } = *arrival;
        if self.is_unstreamed {
            self.totals.generated_tokens += u64::from(output_tokens);
        }
        if let Some(run) = self.runs.remove(&request) {
            self.meter.end(now, &mut self.totals, run, Some(Finish { prompt_tokens, output_tokens, live: true }));
        }
    }

    /// What has been counted since the last call.
    pub fn report(&mut self, now: f64, replica: &Replica) -> Totals {
        self.catch_up(now, replica);
        self.totals.since(std::mem::replace(&mut self.reported, self.totals))
    }

    /// Brings the totals up to `now`, and returns it as the meter takes it.
    fn catch_up(&mut self, now: f64, replica: &Replica) -> Duration {
        let elapsed = now - std::mem::replace(&mut self.counted_until, now);
        self.totals.slot_micros += (elapsed * 1e6) as u64 * self.runs.len() as u64;
        if !self.is_unstreamed {
            self.totals.generated_tokens = replica.tokens(now);
        }
        Duration::from_secs_f64(now)
    }
}
