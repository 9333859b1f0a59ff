//! The event loop of one simulated run.

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::report::Totals;

use super::fleet::{Fleet, Phase, bytes};
use super::peers::PeerScaler;
use super::replica::Event;
use super::{Arrival, Contender, Outcome, Routing, Setting, mean_work, span_seconds};
use crate::dispatch::{self, Dispatcher, RequestId, Rules};
use crate::{Autoscaler, Observation, Policy};

/// A request with no first token this long after the trace's end is given up.
const OVERTIME_SECONDS: f64 = 3600.0;

enum Scaler {
    Weir(Box<Autoscaler>, Policy),
    Static,
    Peer(PeerScaler),
}

struct Gateway {
    dispatcher: Dispatcher<u64>,
    /// The dispatcher's id of each request that has arrived, and the way back for those that wait.
    ids: Vec<RequestId>,
    waiting: HashMap<RequestId, usize>,
    flow: Totals,
}

struct World<'a> {
    trace: &'a [Arrival],
    setting: &'a Setting,
    now: f64,
    fleet: Fleet,
    gateway: Option<Gateway>,
    scaler: Scaler,
    has_started_a_pod: bool,
    unanswered: usize,
    late: usize,
    outcome: Outcome,
}

pub fn run(trace: &[Arrival], setting: &Setting, contender: Contender) -> Outcome {
    run_unless(trace, setting, contender, |_, _| false).unwrap_or_default()
}

/// Stops as soon as `is_hopeless`, given the least cost and the best attainment that the run can still have.
pub fn run_unless(
    trace: &[Arrival],
    setting: &Setting,
    contender: Contender,
    is_hopeless: impl Fn(f64, f64) -> bool,
) -> Option<Outcome> {
    let span = span_seconds(trace);
    let scored_from = setting.unscored_seconds(trace);
    let mut world = World::new(trace, setting, contender, scored_from);
    let scored = (trace.len() - world.outcome.first_scored).max(1) as f64;
    let (mut arrived, mut next_second, mut events) = (0, 1.0, Vec::new());
    while next_second < span + 1.0 || (world.unanswered > 0 && next_second < span + OVERTIME_SECONDS) {
        let next_events = world.fleet.pods.iter().map(|pod| pod.replica.next_event()).enumerate();
        let (pod, next_event) =
            next_events.fold((0, f64::INFINITY), |first, other| if other.1 < first.1 { other } else { first });
        let next_arrival = trace.get(arrived).map_or(f64::INFINITY, |arrival| arrival.seconds);
        world.now = next_event.min(next_arrival).min(next_second).min(world.next_recheck());
        if world.now == next_event {
            world.advance(pod, &mut events);
        } else if world.now == next_arrival {
            world.arrive(arrived);
            arrived += 1;
        } else if world.now == next_second {
            let billed_seconds = (next_second.min(span) - (next_second - 1.0).max(scored_from)).max(0.0);
            world.outcome.mean_replicas += world.fleet.pods.len() as f64 * billed_seconds / (span - scored_from);
            if is_hopeless(world.outcome.mean_replicas, 1.0 - world.late as f64 / scored) {
                return None;
            }
            world.scale();
            next_second += 1.0;
        }
        world.dispatch();
    }
    let mut outcome = world.outcome;
    outcome.attainment = 1.0 - (world.late + world.unanswered).min(scored as usize) as f64 / scored;
    outcome.counts.truncate(span.ceil() as usize);
    if let Scaler::Weir(autoscaler, _) = world.scaler {
        outcome.learned = Some(autoscaler.learned());
    }
    Some(outcome)
}

impl<'a> World<'a> {
    fn new(trace: &'a [Arrival], setting: &'a Setting, contender: Contender, scored_from: f64) -> Self {
        let Setting { min_replicas, max_replicas, target, scale_down_delay, .. } = *setting;
        let first = setting.first_replicas.unwrap_or((2.0 * mean_work(trace, &setting.engine)).ceil() as u32);
        let first = first.min(max_replicas).max(min_replicas);
        let (scaler, routing, first) = match contender {
            Contender::Weir { headroom } => {
                let idle_timeout = Duration::from_mins(5);
                let policy = Policy { min_replicas, max_replicas, target, scale_down_delay, idle_timeout, headroom };
                (Scaler::Weir(Box::default(), policy), Routing::Gateway, first)
            }
            Contender::Static { replicas } => (Scaler::Static, Routing::FewestInFlight, replicas.max(1)),
            Contender::Peer { peer, target, slowness, routing } => {
                (Scaler::Peer(PeerScaler::new(peer, target, slowness)), routing, first.max(1))
            }
        };
        let max_queue = if matches!(contender, Contender::Weir { .. }) { setting.max_queue } else { u32::MAX };
        let rules = Rules { slots: setting.engine.slots, max_queue, target: target.first_token };
        let gateway = (routing == Routing::Gateway).then(|| {
            let (ids, waiting, flow) = Default::default();
            Gateway { dispatcher: Dispatcher::new(rules), ids, waiting, flow }
        });
        let outcome = Outcome {
            first_token_seconds: vec![f64::INFINITY; trace.len()],
            first_scored: trace.partition_point(|arrival| arrival.seconds < scored_from),
            ..Outcome::default()
        };
        let (fleet, unanswered) = (Fleet::default(), trace.len());
        let mut world = Self {
            trace,
            setting,
            now: 0.0,
            fleet,
            gateway,
            scaler,
            has_started_a_pod: false,
            unanswered,
            late: 0,
            outcome,
        };
        let cold = Phase::Starting { ready: setting.cold_start.as_secs_f64() };
        world.resize(first, if setting.starts_cold && world.gateway.is_some() { cold } else { Phase::Serving });
        world
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    /// Only a pod with a free slot can come to be worth an offer as time passes.
    fn next_recheck(&self) -> f64 {
        let is_due = self.gateway.as_ref().is_some_and(|gateway| gateway.dispatcher.queued() > 0)
            && self.fleet.serving().any(|pod| pod.in_flight() < self.setting.engine.slots);
        if is_due { self.now + dispatch::RECHECK_PERIOD.as_secs_f64() } else { f64::INFINITY }
    }

    fn arrive(&mut self, request: usize) {
        let (now, bytes, streamed) = (self.time(), bytes(&self.trace[request]), self.setting.streamed);
        let Some(gateway) = &mut self.gateway else {
            let serving = self.fleet.pods.iter().enumerate().filter(|(_, pod)| pod.phase == Phase::Serving);
            if let Some((index, _)) = serving.min_by_key(|(_, pod)| pod.in_flight()) {
                self.fleet.pods[index].queue.push_back(request);
                self.fill(index);
            }
            return;
        };
        let id = gateway.dispatcher.arrive(now, dispatch::Request { bytes, streamed, ..Default::default() });
        gateway.ids.push(id);
        gateway.waiting.insert(id, request);
        gateway.flow.arrived += 1;
        gateway.flow.arrived_bytes += u64::from(bytes);
        self.dispatch();
        if let Some(gateway) = self.gateway.as_mut().filter(|gateway| gateway.dispatcher.is_over_limit())
            && gateway.waiting.remove(&id).is_some()
        {
            gateway.dispatcher.leave(now, id);
            gateway.flow.refused += 1;
            self.score(request, f64::INFINITY);
        }
    }

    fn dispatch(&mut self) {
        while let Some(gateway) = self.gateway.as_mut().filter(|gateway| gateway.dispatcher.queued() > 0)
            && let Some(offer) = gateway.dispatcher.next(Duration::from_secs_f64(self.now))
            && let Some(request) = gateway.waiting.remove(&offer.request)
        {
            let index = self.fleet.pods.partition_point(|pod| pod.id < offer.pod);
            self.fleet.pods[index].queue.push_back(request);
            self.fill(index);
        }
    }

    /// Gives a pod's free slots to the requests that it has been sent.
    fn fill(&mut self, index: usize) {
        let (pod, Setting { engine, streamed, .. }) = (&mut self.fleet.pods[index], self.setting);
        while pod.replica.running() < engine.slots
            && let Some(request) = pod.queue.pop_front()
        {
            let arrival = &self.trace[request];
            if let Some(sidecar) = &mut pod.sidecar {
                sidecar.start(self.now, &pod.replica, request, arrival, *streamed);
            }
            pod.replica.admit(engine, self.now, request, engine.prefill_seconds(arrival), arrival.output_tokens);
        }
    }

    fn advance(&mut self, index: usize, events: &mut Vec<Event>) {
        self.fleet.pods[index].replica.advance(&self.setting.engine, events);
        for event in events.drain(..) {
            if let Event::FirstToken(request) = event {
                self.score(request, self.now - self.trace[request].seconds);
            }
            let pod = &mut self.fleet.pods[index];
            let Some((gateway, sidecar)) = self.gateway.as_mut().zip(pod.sidecar.as_mut()) else { continue };
            let now = Duration::from_secs_f64(self.now);
            match event {
                Event::FirstToken(_) if !self.setting.streamed => {}
                Event::FirstToken(request) => {
                    sidecar.first_token(self.now, &pod.replica, request);
                    gateway.dispatcher.first_token(now, gateway.ids[request]);
                }
                Event::End(request) => {
                    sidecar.end(self.now, &pod.replica, request, &self.trace[request]);
                    gateway.dispatcher.first_token(now, gateway.ids[request]);
                    gateway.dispatcher.leave(now, gateway.ids[request]);
                    sidecar.meter.seconds_per_byte().into_iter().for_each(|pace| gateway.dispatcher.set_pace(pace));
                }
            }
        }
        self.fill(index);
    }

    fn score(&mut self, request: usize, first_token_seconds: f64) {
        let is_on_time = self.setting.is_on_time(&self.trace[request], first_token_seconds);
        self.late += usize::from(request >= self.outcome.first_scored && !is_on_time);
        self.outcome.first_token_seconds[request] = first_token_seconds;
        self.unanswered -= 1;
    }

    fn scale(&mut self) {
        let has_ripened = self.fleet.ripen(self.now);
        self.has_started_a_pod |= has_ripened;
        let (at, current, serving) = (self.time(), self.fleet.count(), self.fleet.serving().count() as u32);
        let running = self.fleet.pods.iter().map(|pod| pod.in_flight()).sum();
        let queued = self.gateway.as_ref().map_or(0, |gateway| gateway.dispatcher.queued());
        let count = match &mut self.scaler {
            Scaler::Static => current,
            Scaler::Peer(peer) => {
                let count = peer.decide(at.as_secs(), running + queued, serving, current);
                count.min(self.setting.max_replicas).max(self.setting.min_replicas).max(1)
            }
            Scaler::Weir(autoscaler, policy) => {
                let arrivals = self.gateway.as_mut().map(|gateway| std::mem::take(&mut gateway.flow));
                let observation = Observation {
                    at,
                    serving,
                    slots_per_replica: self.setting.engine.slots,
                    running,
                    queued,
                    flow: self.fleet.flow(self.now).plus(arrivals.unwrap_or_default()),
                    complete: true,
                    knocking: false,
                    startup: self.has_started_a_pod.then_some(self.setting.cold_start),
                };
                autoscaler.decide(&observation, policy, current).replicas
            }
        };
        self.outcome.counts.push(count);
        if has_ripened || count != current {
            self.resize(count, Phase::Starting { ready: self.now + self.setting.cold_start.as_secs_f64() });
        }
    }

    fn resize(&mut self, count: u32, phase: Phase) {
        self.fleet.resize(count, phase, self.gateway.is_some());
        if let Some(gateway) = &mut self.gateway {
            gateway.dispatcher.set_pods(self.fleet.serving().map(|pod| pod.id));
        }
    }
}
