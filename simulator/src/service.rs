//! One simulated service: its gateway, its pods, and what scales them.

use std::time::Duration;

use weir_scaler::route::{RECHECK_PERIOD, Rules};
use weir_scaler::share::Claim;
use weir_scaler::{Decision, Limit, Observation};

use crate::contender::{Contender, Routing};
use crate::engine::mean_work;
use crate::fleet::{Fleet, Phase};
use crate::gateway::Gateway;
use crate::job::Job;
use crate::outcome::Outcome;
use crate::replica::Event;
use crate::scaler::Scaler;
use crate::setting::Setting;
use crate::trace::Arrival;

/// A request with no first token this long after the trace's end is given up.
const OVERTIME_SECONDS: f64 = 3600.0;
/// A gateway learns this often whether its service is held back.
const STATUS_SECONDS: usize = 10;

/// The part of a run that is scored and billed, in seconds from its start.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: f64,
    pub to: f64,
}

/// Times are seconds from the trace's start.
pub struct Service<'a> {
    trace: &'a [Arrival],
    setting: &'a Setting,
    span: Span,
    now: f64,
    /// How much of the trace has arrived.
    arrived: usize,
    fleet: Fleet,
    gateway: Option<Gateway>,
    scaler: Scaler,
    /// The most replicas that a pool lets it run.
    pub allowed: u32,
    has_started_a_pod: bool,
    last_waited_at: Option<f64>,
    unanswered: usize,
    late: usize,
    outcome: Outcome,
    events: Vec<Event>,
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
    let flex = setting.flex.filter(|_| matches!(contender, Contender::Weir { .. }));
    Some(Gateway::new(Rules { max_queue, target: setting.target.first_token }, flex, setting.streamed))
}

impl<'a> Service<'a> {
    /// It has no pod until [`Self::start`].
    pub fn new(trace: &'a [Arrival], setting: &'a Setting, contender: Contender, span: Span) -> Self {
        let first_scored = trace.partition_point(|arrival| arrival.seconds < span.from);
        let first_token_seconds = vec![f64::INFINITY; trace.len()];
        let outcome = Outcome { first_token_seconds, first_scored, ..Outcome::default() };
        Self {
            trace,
            setting,
            span,
            now: 0.0,
            arrived: 0,
            fleet: Fleet::default(),
            gateway: gateway_for(contender, setting),
            scaler: Scaler::new(contender, setting),
            allowed: first_replicas(trace, setting, contender),
            has_started_a_pod: false,
            last_waited_at: None,
            unanswered: trace.len(),
            late: 0,
            outcome,
            events: Vec::new(),
        }
    }

    /// Gives it the replicas that it is allowed at first.
    pub fn start(&mut self) {
        let cold = Phase::Starting { ready_at: self.setting.cold_start.as_secs_f64() };
        let phase = if self.setting.starts_cold && self.gateway.is_some() { cold } else { Phase::Serving };
        self.resize(self.allowed, phase);
    }

    pub fn is_over(&self) -> bool {
        self.now >= self.span.to && (self.unanswered == 0 || self.now >= self.span.to + OVERTIME_SECONDS)
    }

    /// The cost so far, and the best attainment that is still possible.
    pub fn so_far(&self) -> (f64, f64) {
        (self.outcome.mean_replicas, 1.0 - self.late as f64 / self.scored() as f64)
    }

    fn scored(&self) -> usize {
        (self.trace.len() - self.outcome.first_scored).max(1)
    }

    pub fn finish(self) -> Outcome {
        let scored = self.scored();
        let mut outcome = self.outcome;
        outcome.attainment = 1.0 - (self.late + self.unanswered).min(scored) as f64 / scored as f64;
        outcome.counts.truncate(self.span.to.ceil() as usize);
        outcome.learned = self.scaler.learned();
        outcome
    }

    /// Runs for one more second, and bills it.
    pub fn run_second(&mut self) {
        let end = self.now + 1.0;
        let billed_seconds = (end.min(self.span.to) - self.now.max(self.span.from)).max(0.0);
        self.dispatch();
        loop {
            let next_events = self.fleet.pods.iter().map(|pod| pod.replica.next_event()).enumerate();
            let (pod, next_event) =
                next_events.fold((0, f64::INFINITY), |first, other| if other.1 < first.1 { other } else { first });
            let next_arrival = self.trace.get(self.arrived).map_or(f64::INFINITY, |arrival| arrival.seconds);
            self.now = next_event.min(next_arrival).min(end).min(self.next_recheck());
            if self.now == next_event {
                self.advance(pod);
            } else if self.now == next_arrival {
                self.arrive();
            } else if self.now == end {
                break;
            }
            self.dispatch();
        }
        self.outcome.mean_replicas += self.fleet.pods.len() as f64 * billed_seconds / (self.span.to - self.span.from);
        self.fleet.remove_drained(self.now);
        self.has_started_a_pod |= self.fleet.mark_ready(self.now);
    }

    /// Observes the service, and asks its scaler for a count.
    pub fn decide(&mut self) -> Decision {
        let queued = self.gateway.as_ref().map_or(0, |gateway| gateway.dispatcher.queued());
        if queued > 0 {
            self.last_waited_at = Some(self.now);
        }
        let serving = self.fleet.serving().count() as u32;
        let mut observation = Observation {
            at: self.time(),
            clock: self.now as u64,
            serving,
            running: self.fleet.pods.iter().map(|pod| pod.in_flight()).sum(),
            queued,
            complete: true,
            startup: self.has_started_a_pod.then_some(self.setting.cold_start),
            ..Observation::default()
        };
        if let Some(gateway) = self.gateway.as_mut().filter(|_| self.scaler.reads_reports()) {
            let slots: u32 = self.fleet.serving().map(|pod| pod.slots(self.setting)).sum();
            observation.slots_per_replica =
                if serving == 0 { self.setting.engine.slots } else { slots.div_ceil(serving) };
            observation.flex = gateway.dispatcher.queued_flex();
            observation.flow = self.fleet.flow(self.now).plus(gateway.report());
        }
        self.scaler.decide(&observation, self.setting, self.fleet.count())
    }

    /// Each service is a member of its own, with one GPU for each replica.
    pub fn claim(&self, member: usize, decision: &Decision) -> Claim {
        let replicas = self.fleet.count();
        Claim {
            member,
            gpus_per_replica: 1,
            replicas,
            wanted: decision.replicas,
            leaving_gpus: self.fleet.pods.len() as u32 - replicas,
            extra_gpus: 0,
            pressure: decision.pressure,
            is_borne_out: self.last_waited_at.is_some_and(|at| self.now < at + Claim::WAIT_COUNTS_FOR.as_secs_f64()),
        }
    }

    /// Call it at the end of each second.
    pub fn set_count(&mut self, decision: &Decision) {
        let count = decision.replicas.min(self.allowed);
        self.outcome.counts.push(count);
        if let Some(gateway) =
            self.gateway.as_mut().filter(|_| self.outcome.counts.len().is_multiple_of(STATUS_SECONDS))
        {
            gateway.dispatcher.is_held_back = count < decision.replicas || decision.limit == Some(Limit::Maximum);
        }
        self.scale_to(count);
    }

    fn scale_to(&mut self, count: u32) {
        self.resize(count, Phase::Starting { ready_at: self.now + self.setting.cold_start.as_secs_f64() });
    }

    fn resize(&mut self, count: u32, phase: Phase) {
        self.fleet.resize(count, phase, self.setting, self.gateway.is_some());
        let Some(gateway) = &mut self.gateway else { return };
        gateway.dispatcher.set_pods(self.fleet.serving().map(|pod| (pod.id, pod.slots(self.setting))));
        for pod in self.fleet.pods.iter_mut().filter(|pod| pod.phase == Phase::Draining) {
            while let Some(job) = pod.evict_newest_flex(self.now) {
                gateway.take_back(self.now, job);
            }
        }
    }

    fn time(&self) -> Duration {
        Duration::from_secs_f64(self.now)
    }

    /// When the dispatcher is next due. Only a pod with a free slot can come to be worth an offer as time passes.
    fn next_recheck(&self) -> f64 {
        let Some(dispatcher) = self.gateway.as_ref().map(|gateway| &gateway.dispatcher) else { return f64::INFINITY };
        if dispatcher.queued() > 0 && self.fleet.serving().any(|pod| pod.in_flight() < self.setting.engine.slots) {
            return self.now + RECHECK_PERIOD.as_secs_f64();
        }
        f64::INFINITY
    }

    fn arrive(&mut self) {
        let (now, request) = (self.time(), self.arrived);
        self.arrived += 1;
        let Some(gateway) = &mut self.gateway else {
            let serving = self.fleet.pods.iter().enumerate().filter(|(_, pod)| pod.phase == Phase::Serving);
            if let Some((index, _)) = serving.min_by_key(|(_, pod)| pod.in_flight()) {
                self.fleet.pods[index].queue.push_back(Job::Request(request));
                self.fill(index);
            }
            return;
        };
        gateway.arrive(now, self.trace[request].prompt_bytes());
        self.dispatch();
        let Some(gateway) = &mut self.gateway else { return };
        let rings = self.scaler.reads_reports() && gateway.dispatcher.rings_alarm(now);
        if gateway.refuse_if_over_limit(now, request) {
            self.score(request, f64::INFINITY);
        }
        if rings {
            let count = self.decide().replicas.min(self.allowed);
            self.scale_to(count);
        }
    }

    fn dispatch(&mut self) {
        while let Some(gateway) = &mut self.gateway
            && let Some(assignment) = gateway.next(self.now)
        {
            let index = self.fleet.pods.partition_point(|pod| pod.id < assignment.pod);
            let pod = &mut self.fleet.pods[index];
            if !assignment.job.is_flex() {
                while let Some(job) = pod.make_way(self.now, self.setting) {
                    gateway.take_back(self.now, job);
                }
            }
            pod.queue.push_back(assignment.job);
            self.fill(index);
        }
    }

    fn arrival_of(&self, job: Job) -> Arrival {
        match job {
            Job::Request(request) => self.trace[request],
            Job::Flex(_) => Arrival { seconds: self.now, ..self.setting.flex.unwrap_or_default() },
        }
    }

    /// Gives a pod's free slots to the requests that it has been sent.
    fn fill(&mut self, index: usize) {
        while self.fleet.pods[index].replica.running() < self.setting.engine.slots
            && let Some(job) = self.fleet.pods[index].queue.pop_front()
        {
            let arrival = self.arrival_of(job);
            let pod = &mut self.fleet.pods[index];
            if let Some(sidecar) = &mut pod.sidecar {
                sidecar.start(self.now, &pod.replica, job, &arrival);
            }
            let engine = &self.setting.engine;
            pod.replica.admit(engine, self.now, job, engine.prefill_seconds(&arrival), arrival.output_tokens);
        }
    }

    fn advance(&mut self, index: usize) {
        let mut events = std::mem::take(&mut self.events);
        self.fleet.pods[index].replica.advance(&self.setting.engine, &mut events);
        for event in events.drain(..) {
            match event {
                Event::FirstToken(job) => self.first_token(index, job),
                Event::End(job) => self.end(index, job),
            }
        }
        self.events = events;
        self.fill(index);
    }

    fn first_token(&mut self, index: usize, job: Job) {
        if let Job::Request(request) = job {
            self.score(request, self.now - self.trace[request].seconds);
        }
        let pod = &mut self.fleet.pods[index];
        if let (Some(gateway), Some(sidecar), true) = (&mut self.gateway, &mut pod.sidecar, self.setting.streamed) {
            sidecar.first_token(self.now, &pod.replica, job);
            gateway.first_token(self.now, job);
        }
    }

    fn end(&mut self, index: usize, job: Job) {
        let arrival = self.arrival_of(job);
        let is_scored = (self.span.from..self.span.to).contains(&self.now);
        if is_scored {
            self.outcome.mean_work += self.setting.engine.work(&arrival) / (self.span.to - self.span.from);
        }
        match job {
            Job::Flex(_) => self.outcome.flex_requests += u64::from(is_scored),
            Job::Request(request) if request >= self.outcome.first_scored => {
                let generating = self.now - arrival.seconds - self.outcome.first_token_seconds[request];
                self.outcome.slow_answers += usize::from(!self.setting.keeps_pace(&arrival, generating));
            }
            Job::Request(_) => {}
        }
        let pod = &mut self.fleet.pods[index];
        if let (Some(gateway), Some(sidecar)) = (&mut self.gateway, &mut pod.sidecar) {
            sidecar.end(self.now, &pod.replica, job, Some(&arrival));
            gateway.end(self.now, job, sidecar.meter.seconds_per_byte());
        }
    }

    fn score(&mut self, request: usize, first_token_seconds: f64) {
        let is_on_time = self.setting.is_on_time(&self.trace[request], first_token_seconds);
        if request >= self.outcome.first_scored && !is_on_time {
            self.late += 1;
        }
        self.outcome.first_token_seconds[request] = first_token_seconds;
        self.unanswered -= 1;
    }
}
