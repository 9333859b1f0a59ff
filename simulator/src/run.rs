//! The event loop of one simulated run.

use std::time::Duration;

use weir_scaler::route::{RECHECK_PERIOD, Rules};
use weir_scaler::{Autoscaler, Observation, Policy};

use crate::contender::{Contender, Routing};
use crate::engine::mean_work;
use crate::fleet::{Fleet, Phase};
use crate::gateway::Gateway;
use crate::outcome::Outcome;
use crate::peers::PeerScaler;
use crate::replica::Event;
use crate::setting::Setting;
use crate::trace::{Arrival, span_seconds};

/// A request with no first token this long after the trace's end is given up.
const OVERTIME_SECONDS: f64 = 3600.0;
const IDLE_TIMEOUT: Duration = Duration::from_mins(5);

/// A contender's state.
enum Scaler {
    Weir { autoscaler: Box<Autoscaler>, policy: Policy },
    Static,
    Peer(PeerScaler),
}

impl Scaler {
    fn new(contender: Contender, setting: &Setting) -> Self {
        match contender {
            Contender::Weir { headroom } => {
                let Setting { min_replicas, max_replicas, target, scale_down_delay, .. } = *setting;
                let policy = Policy {
                    min_replicas,
                    max_replicas,
                    target,
                    scale_down_delay,
                    idle_timeout: IDLE_TIMEOUT,
                    headroom,
                };
                Self::Weir { autoscaler: Box::default(), policy }
            }
            Contender::Static { .. } => Self::Static,
            Contender::Peer { peer, target, slowness, .. } => Self::Peer(PeerScaler::new(peer, target, slowness)),
        }
    }
}

/// All the state of one run. Times are seconds from the trace's start.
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

/// Replays the whole trace under one contender.
pub fn run(trace: &[Arrival], setting: &Setting, contender: Contender) -> Outcome {
    run_unless(trace, setting, contender, |_, _| false).unwrap_or_default()
}

/// Like [`run`], but stops as soon as `is_hopeless`, given the least cost and the best attainment still possible.
pub fn run_unless(
    trace: &[Arrival],
    setting: &Setting,
    contender: Contender,
    mut is_hopeless: impl FnMut(f64, f64) -> bool,
) -> Option<Outcome> {
    let span = span_seconds(trace);
    let scored_from = setting.unscored_seconds(trace);
    let mut world = World::new(trace, setting, contender, scored_from);
    let scored = (trace.len() - world.outcome.first_scored).max(1) as f64;
    let mut arrived = 0;
    let mut next_second = 1.0;
    let mut events = Vec::new();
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
    if let Scaler::Weir { autoscaler, .. } = world.scaler {
        outcome.learned = Some(autoscaler.learned());
    }
    Some(outcome)
}

fn first_replicas(trace: &[Arrival], setting: &Setting, contender: Contender) -> u32 {
    let asked = setting.first_replicas.unwrap_or((2.0 * mean_work(trace, &setting.engine)).ceil() as u32);
    let bounded = asked.min(setting.max_replicas).max(setting.min_replicas);
    match contender {
        Contender::Weir { .. } => bounded,
        Contender::Static { replicas } => replicas.max(1),
        Contender::Peer { .. } => bounded.max(1),
    }
}

fn gateway_for(contender: Contender, setting: &Setting) -> Option<Gateway> {
    let max_queue = match contender {
        Contender::Weir { .. } => setting.max_queue,
        Contender::Peer { routing: Routing::Gateway, .. } => u32::MAX,
        Contender::Peer { routing: Routing::FewestInFlight, .. } | Contender::Static { .. } => return None,
    };
    Some(Gateway::new(Rules { max_queue, target: setting.target.first_token }))
}

impl<'a> World<'a> {
    fn new(trace: &'a [Arrival], setting: &'a Setting, contender: Contender, scored_from: f64) -> Self {
        let outcome = Outcome {
            first_token_seconds: vec![f64::INFINITY; trace.len()],
            first_scored: trace.partition_point(|arrival| arrival.seconds < scored_from),
            ..Outcome::default()
        };
        let mut world = Self {
            trace,
            setting,
            now: 0.0,
            fleet: Fleet::default(),
            gateway: gateway_for(contender, setting),
            scaler: Scaler::new(contender, setting),
            has_started_a_pod: false,
            unanswered: trace.len(),
            late: 0,
            outcome,
        };
        let cold = Phase::Starting { ready_at: setting.cold_start.as_secs_f64() };
        let phase = if setting.starts_cold && world.gateway.is_some() { cold } else { Phase::Serving };
        world.resize(first_replicas(trace, setting, contender), phase);
        world
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    /// When the dispatcher is next due. Only a pod with a free slot can come to be worth an offer as time passes.
    fn next_recheck(&self) -> f64 {
        let is_due = self.gateway.as_ref().is_some_and(|gateway| gateway.dispatcher.queued() > 0)
            && self.fleet.serving().any(|pod| pod.in_flight() < self.setting.engine.slots);
        if is_due { self.now + RECHECK_PERIOD.as_secs_f64() } else { f64::INFINITY }
    }

    fn arrive(&mut self, request: usize) {
        let now = self.time();
        let Some(gateway) = &mut self.gateway else {
            let serving = self.fleet.pods.iter().enumerate().filter(|(_, pod)| pod.phase == Phase::Serving);
            if let Some((index, _)) = serving.min_by_key(|(_, pod)| pod.in_flight()) {
                self.fleet.pods[index].queue.push_back(request);
                self.fill(index);
            }
            return;
        };
        gateway.arrive(now, self.trace[request].prompt_bytes(), self.setting.streamed);
        self.dispatch();
        if let Some(gateway) = &mut self.gateway
            && gateway.refuse_if_over_limit(now, request)
        {
            self.score(request, f64::INFINITY);
        }
    }

    fn dispatch(&mut self) {
        while let Some(gateway) = &mut self.gateway
            && let Some(assignment) = gateway.next(self.now)
        {
            let index = self.fleet.pods.partition_point(|pod| pod.id < assignment.pod);
            self.fleet.pods[index].queue.push_back(assignment.request);
            self.fill(index);
        }
    }

    /// Gives a pod's free slots to the requests that it has been sent.
    fn fill(&mut self, index: usize) {
        let pod = &mut self.fleet.pods[index];
        let Setting { engine, streamed, .. } = self.setting;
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
            let Some(gateway) = &mut self.gateway else { continue };
            let Some(sidecar) = &mut pod.sidecar else { continue };
            let now = Duration::from_secs_f64(self.now);
            match event {
                Event::FirstToken(_) if !self.setting.streamed => {}
                Event::FirstToken(request) => {
                    sidecar.first_token(self.now, &pod.replica, request);
                    gateway.first_token(now, request);
                }
                Event::End(request) => {
                    sidecar.end(self.now, &pod.replica, request, &self.trace[request]);
                    gateway.end(now, request, sidecar.meter.seconds_per_byte());
                }
            }
        }
        self.fill(index);
    }

    fn score(&mut self, request: usize, first_token_seconds: f64) {
        let is_on_time = self.setting.is_on_time(&self.trace[request], first_token_seconds);
        if request >= self.outcome.first_scored && !is_on_time {
            self.late += 1;
        }
        self.outcome.first_token_seconds[request] = first_token_seconds;
        self.unanswered -= 1;
    }

    fn scale(&mut self) {
        self.fleet.remove_drained(self.now);
        let has_new_pods = self.fleet.mark_ready(self.now);
        self.has_started_a_pod |= has_new_pods;
        let at = self.time();
        let current = self.fleet.count();
        let serving = self.fleet.serving().count() as u32;
        let running = self.fleet.pods.iter().map(|pod| pod.in_flight()).sum();
        let queued = self.gateway.as_ref().map_or(0, |gateway| gateway.dispatcher.queued());
        let count = match &mut self.scaler {
            Scaler::Static => current,
            Scaler::Peer(peer) => {
                let count = peer.decide(at.as_secs(), running + queued, serving, current);
                count.min(self.setting.max_replicas).max(self.setting.min_replicas).max(1)
            }
            Scaler::Weir { autoscaler, policy } => {
                let arrivals = self.gateway.as_mut().map(Gateway::report);
                let observation = Observation {
                    at,
                    serving,
                    slots_per_replica: self.setting.engine.slots,
                    running,
                    queued,
                    flow: self.fleet.flow(self.now).plus(arrivals.unwrap_or_default()),
                    complete: true,
                    has_unverified_requests: false,
                    is_stuck: false,
                    startup: self.has_started_a_pod.then_some(self.setting.cold_start),
                };
                autoscaler.decide(&observation, policy, current).replicas
            }
        };
        self.outcome.counts.push(count);
        if has_new_pods || count != current {
            self.resize(count, Phase::Starting { ready_at: self.now + self.setting.cold_start.as_secs_f64() });
        }
    }

    fn resize(&mut self, count: u32, phase: Phase) {
        self.fleet.resize(count, phase, self.gateway.is_some());
        if let Some(gateway) = &mut self.gateway {
            gateway.dispatcher.set_pods(self.fleet.serving().map(|pod| (pod.id, self.setting.engine.slots)));
        }
    }
}
