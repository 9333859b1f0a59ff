//! The modelled pods: how they start, drain and are billed, and what their sidecars count.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use weir_protocol::report::Totals;

use super::replica::Replica;
use super::{Arrival, BYTES_PER_TOKEN};
use crate::{Finish, Meter, Run};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Starting { ready: f64 },
    Serving,
    Draining,
}

pub struct Pod {
    pub id: u64,
    pub phase: Phase,
    pub replica: Replica,
    /// Only without a gateway.
    pub queue: VecDeque<usize>,
    /// Only where something reads it.
    pub sidecar: Option<Box<Sidecar>>,
}

impl Pod {
    pub fn in_flight(&self) -> u32 {
        self.replica.running() + self.queue.len() as u32
    }
}

#[derive(Default)]
pub struct Fleet {
    /// In order of id.
    pub pods: Vec<Pod>,
    created: u64,
    /// What pods that have exited counted after their last report.
    unreported: Totals,
}

impl Fleet {
    pub fn serving(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.phase == Phase::Serving)
    }

    pub fn count(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.phase != Phase::Draining).count() as u32
    }

    /// Pods that are starting go first, newest first, and then the least busy.
    pub fn resize(&mut self, count: u32, phase: Phase, metered: bool) {
        for _ in self.count()..count {
            self.created += 1;
            let sidecar = metered.then(Box::default);
            self.pods.push(Pod {
                id: self.created,
                phase,
                replica: Replica::default(),
                queue: VecDeque::new(),
                sidecar,
            });
        }
        for _ in count..self.count() {
            let staying = self.pods.iter_mut().rev().filter(|pod| pod.phase != Phase::Draining);
            if let Some(pod) = staying.min_by_key(|pod| (pod.phase == Phase::Serving, pod.in_flight())) {
                pod.phase = Phase::Draining;
            }
        }
    }

    /// Returns whether a pod has become ready.
    pub fn ripen(&mut self, now: f64) -> bool {
        for mut gone in self.pods.extract_if(.., |pod| pod.phase == Phase::Draining && pod.in_flight() == 0) {
            let last = gone.sidecar.as_mut().map(|sidecar| sidecar.report(now, &gone.replica));
            self.unreported = self.unreported.plus(last.unwrap_or_default());
        }
        let ripe = self.pods.iter_mut().filter(|pod| matches!(pod.phase, Phase::Starting { ready } if ready <= now));
        ripe.map(|pod| pod.phase = Phase::Serving).count() > 0
    }

    /// What all the sidecars have counted since the last call.
    pub fn flow(&mut self, now: f64) -> Totals {
        let reports = self.pods.iter_mut().filter_map(|pod| Some(pod.sidecar.as_mut()?.report(now, &pod.replica)));
        reports.fold(std::mem::take(&mut self.unreported), Totals::plus)
    }
}

#[derive(Default)]
pub struct Sidecar {
    pub meter: Meter,
    totals: Totals,
    reported: Totals,
    runs: HashMap<usize, Run>,
    counted_until: f64,
    /// The tokens of an unstreamed answer are seen only at its end.
    is_blind: bool,
}

impl Sidecar {
    pub fn start(&mut self, now: f64, replica: &Replica, request: usize, arrival: &Arrival, streamed: bool) {
        self.is_blind = !streamed;
        let (now, waited) = (self.catch_up(now, replica), Duration::from_secs_f64(now - arrival.seconds));
        self.runs
            .insert(request, self.meter.start(now, &self.totals, request as u64, bytes(arrival), streamed, waited));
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
        self.totals.generated_tokens += u64::from(output_tokens) * u64::from(self.is_blind);
        if let Some(run) = self.runs.remove(&request) {
            self.meter.end(now, &mut self.totals, run, Some(Finish { prompt_tokens, output_tokens, live: true }));
        }
    }

    fn report(&mut self, now: f64, replica: &Replica) -> Totals {
        self.catch_up(now, replica);
        self.totals.since(std::mem::replace(&mut self.reported, self.totals))
    }

    fn catch_up(&mut self, now: f64, replica: &Replica) -> Duration {
        let elapsed = now - std::mem::replace(&mut self.counted_until, now);
        self.totals.slot_micros += (elapsed * 1e6) as u64 * self.runs.len() as u64;
        if !self.is_blind {
            self.totals.generated_tokens = replica.tokens(now);
        }
        Duration::from_secs_f64(now)
    }
}

pub fn bytes(arrival: &Arrival) -> u32 {
    arrival.prompt_tokens.saturating_mul(BYTES_PER_TOKEN)
}
