//! A modelled sidecar, which feeds the real [`Meter`].

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::report::Totals;
use weir_protocol::settings::TokenTarget;
use weir_scaler::{Finish, Meter, Run, Start};

use crate::job::Job;
use crate::replica::Replica;
use crate::setting::Setting;
use crate::trace::Arrival;

#[derive(Default)]
pub struct Sidecar {
    pub meter: Meter,
    /// The flex jobs that run, oldest first.
    pub flex: Vec<Job>,
    totals: Totals,
    reported: Totals,
    runs: HashMap<Job, Run>,
    counted_until: f64,
    /// The tokens of an unstreamed answer are seen only at its end.
    streamed: bool,
}

impl Sidecar {
    pub fn new(setting: &Setting) -> Self {
        let mut meter = Meter::default();
        let target = setting.time_between_tokens.and_then(|time| TokenTarget::new(time, setting.target.attainment));
        meter.set_token_target(target, setting.engine.slots);
        Self { meter, streamed: setting.streamed, ..Self::default() }
    }

    pub fn start(&mut self, now: f64, replica: &Replica, job: Job, arrival: &Arrival) {
        let start = Start {
            id: job.id(),
            bytes: arrival.prompt_bytes(),
            streamed: self.streamed,
            is_flex: job.is_flex(),
            waited: Duration::from_secs_f64(now - arrival.seconds),
        };
        let now = self.catch_up(now, replica);
        self.runs.insert(job, self.meter.start(now, &self.totals, start));
        if job.is_flex() {
            self.flex.push(job);
        }
    }

    pub fn first_token(&mut self, now: f64, replica: &Replica, job: Job) {
        let now = self.catch_up(now, replica);
        if let Some(run) = self.runs.get_mut(&job) {
            self.meter.first_token(now, &mut self.totals, run);
        }
    }

    /// `finished` is `None` for a job that has made way.
    pub fn end(&mut self, now: f64, replica: &Replica, job: Job, finished: Option<&Arrival>) {
        let now = self.catch_up(now, replica);
        let finish =
            finished.map(|it| Finish { prompt_tokens: it.prompt_tokens, output_tokens: it.output_tokens, live: true });
        if let Some(finish) = finish.filter(|_| !self.streamed) {
            self.totals.generated_tokens += u64::from(finish.output_tokens);
            self.totals.flex_tokens += if job.is_flex() { finish.output_tokens.into() } else { 0 };
        }
        self.flex.retain(|&running| running != job);
        if let Some(run) = self.runs.remove(&job) {
            self.meter.end(now, &mut self.totals, run, finish);
        }
    }

    /// What has been counted since the last call.
    pub fn report(&mut self, now: f64, replica: &Replica) -> Totals {
        self.catch_up(now, replica);
        self.totals.since(std::mem::replace(&mut self.reported, self.totals))
    }

    /// Brings the totals up to `now`, and returns it as the meter takes it.
    fn catch_up(&mut self, now: f64, replica: &Replica) -> Duration {
        let micros = ((now - std::mem::replace(&mut self.counted_until, now)) * 1e6) as u64;
        self.totals.slot_micros += micros * self.runs.len() as u64;
        self.totals.flex_slot_micros += micros * self.flex.len() as u64;
        if self.streamed {
            let tokens = replica.tokens(now);
            self.totals.generated_tokens = tokens.all;
            self.totals.flex_tokens = tokens.flex;
        }
        Duration::from_secs_f64(now)
    }
}
