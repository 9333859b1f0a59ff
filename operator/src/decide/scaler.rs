//! Decides a service's count, and what to write to bring it about.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use weir_crds::{InferenceServiceSpec, InferenceServiceStatus, Mode};
use weir_scaler::{Activity, Costs, Limit, Observation, Target};

use super::claim::{self, Claimer};
use super::rates::Rates;
use super::reports::Counted;
use super::retry::Retry;
use super::running::Running;
use super::schedules::Calendar;
use super::startup::Startups;
use super::write_log::WriteLog;
use super::{canary, count, moves};
use crate::model::observed::Observed;
use crate::model::plan::CountChange;
use crate::model::pool::{GpuClaim, HeldBack};
use crate::model::record::Record;
use crate::model::size::Size;

/// A canary that seems slower by less than the first is not, and one is given no more pods than the second calls for.
const BELIEVED_SLOWDOWN: std::ops::Range<f64> = 1.25..4.0;

#[derive(Debug)]
pub struct Scaler {
    pub rates: Rates,
    /// The most that the canary has seemed slower than the old pods, so that its size does not flap.
    slowdown: f64,
    startups: Startups,
    calendar: Calendar,
    claimer: Claimer,
}

pub struct Count {
    /// Until the count has been handed over, the service stays in `Auto`.
    pub mode: Mode,
    pub hand_over: Option<u32>,
    /// What the count should be, and why if that is a change.
    wanted: weir_scaler::Decision,
    size: Size,
    /// What it is going to be: as it is, while it cannot be written.
    pub desired: u32,
    /// The policy's own answer, whatever the mode.
    pub recommended: u32,
    pub target: Target,
    pub is_queueing: bool,
    pub gpus: Option<GpuClaim>,
    /// If its pool allows it fewer replicas than it needs.
    pub held_back: Option<HeldBack>,
    pub schedule_problem: Option<String>,
}

impl Scaler {
    pub fn restore(status: &InferenceServiceStatus) -> Self {
        Self {
            rates: Rates::restore(status),
            slowdown: 1.0,
            startups: Startups::default(),
            calendar: Calendar::default(),
            claimer: Claimer::default(),
        }
    }

    pub fn decide(
        &mut self,
        log: &mut WriteLog,
        observed: &Observed<'_>,
        spec: &InferenceServiceSpec,
        running: &Running<'_>,
        counted: &Counted<'_>,
        most_replicas: Option<u32>,
    ) -> Count {
        let observation = self.observe(observed, running, counted);
        let schedules = spec.scaling.as_ref().map_or(&[][..], |scaling| &scaling.schedules);
        let scheduled = self.calendar.at(schedules, observed.resource.generation, observed.time.as_second()).clone();
        let has_gateway = spec.gateway && observed.installation.gateway_url.is_some();
        let policy = count::policy(spec, has_gateway, scheduled.min_replicas);
        let mut recommendation = self.rates.autoscaler.decide(&observation, &policy, running.size.count);
        if recommendation.replicas == scheduled.min_replicas && recommendation.replicas > running.size.count {
            recommendation.why = Some(format!("A schedule asks for at least {}.", scheduled.min_replicas));
        }
        let recommended = recommendation.replicas;

        let hand_over = running.deployment.and_then(|_| count::handover(spec, &log.status.status, running.size.count));
        let mode = if hand_over.is_some() { Mode::Auto } else { spec.mode() };
        let mut wanted = count::in_mode(mode, spec, recommendation, running.size.count);
        if let Some(most) = most_replicas.filter(|&most| most < wanted.replicas) {
            wanted.replicas = most;
            wanted.why = Some("A quota has refused a worker, so the replicas start one at a time.".into());
        }
        let gpus = self.claimer.claim(observed, spec, running, &wanted, observation.is_stuck);
        let held_back =
            gpus.as_ref().and_then(|_| claim::obey(&observed.readings.share, running.size.count, &mut wanted));
        let canary = canary::of(spec, running);
        if canary.is_some() && wanted.replicas > 0 {
            // Kubernetes shrinks both sides in proportion, and a larger step would round the smaller one away.
            wanted.replicas = wanted.replicas.max(running.size.count.div_ceil(2));
        }
        self.note_slowdown(running, canary.is_some() && mode != Mode::Manual);
        let count = wanted.replicas;
        let size = match canary {
            Some(canary) => canary::size(canary, count, self.slowdown, running),
            None => Size { count, successors: moves::successors(&running.replicas, count), sides: None },
        };
        // A write that is no longer wanted no longer fails.
        if hand_over.is_none() {
            log.hand_over = Retry::Clear;
        }
        if running.size == size {
            log.count = Retry::Clear;
        }
        let desired = if log.count.failure().is_some() { running.size.count } else { wanted.replicas };
        Count {
            mode,
            hand_over,
            wanted,
            size,
            desired,
            recommended,
            target: policy.target,
            is_queueing: observation.queued > 0,
            gpus,
            held_back,
            schedule_problem: scheduled.problem,
        }
    }

    fn note_slowdown(&mut self, running: &Running<'_>, is_wanted: bool) {
        let is_serving = running.replicas.iter().any(|replica| !replica.is_outdated && replica.is_ready());
        let Some(new) = running.revision.as_ref().filter(|_| is_wanted && is_serving) else {
            return self.slowdown = 1.0;
        };
        let Some((new, old)) = self.rates.costs(&new.fingerprint).zip(self.rates.autoscaler.learned().costs) else {
            return;
        };
        // For the same requests, which the canary's few may not be.
        let new = Costs {
            seconds_per_prompt_byte: new.seconds_per_prompt_byte,
            seconds_per_output_token: new.seconds_per_output_token,
            ..old
        };
        let slowdown = new.seconds_per_request() / old.seconds_per_request();
        if slowdown >= BELIEVED_SLOWDOWN.start {
            self.slowdown = self.slowdown.max(slowdown.min(BELIEVED_SLOWDOWN.end));
        }
    }

    fn observe(&mut self, observed: &Observed<'_>, running: &Running<'_>, counted: &Counted<'_>) -> Observation {
        let Running { replicas, revision, .. } = running;
        let fallback = running.record().and_then(Record::fallback).map(|template| &template.revision);
        // The old pods do most of the work until the trial is over.
        if running.record().is_some_and(Record::is_on_trial) {
            self.rates.follow(replicas, fallback, revision.as_ref());
        } else {
            self.rates.follow(replicas, revision.as_ref(), fallback);
        }

        let slots = count::slots_of(replicas, self.rates.planned_fingerprint());
        let new_pods = replicas.iter().filter(|replica| !replica.is_outdated).map(|replica| replica.pod);
        let load = count::observation(replicas, running.queues, running.rejection().is_some());
        Observation {
            at: observed.now,
            clock: observed.time.as_second().unsigned_abs(),
            slots_per_replica: slots.or(revision.as_ref().and_then(|revision| revision.slots)).unwrap_or(1),
            flow: self.rates.share_out(replicas, &counted.by_pod).plus(counted.at_gateways),
            complete: load.complete && counted.is_complete,
            startup: self.startups.observe(new_pods),
            ..load
        }
    }
}

impl Count {
    pub fn limit(&self) -> Option<Limit> {
        self.wanted.limit
    }

    pub fn is_only_for_flex(&self) -> bool {
        self.wanted.pressure.activity == Activity::OnlyFlex
    }

    /// The change to write, if there is one.
    pub fn change(&self, observed: &Observed<'_>, running: &Running<'_>) -> Option<CountChange> {
        let (from, to) = (running.size, self.size);
        if to == from {
            return None;
        }
        let decision = (to.count != from.count).then(|| weir_crds::Decision {
            time: Time(observed.time),
            from: from.count.cast_signed(),
            to: to.count.cast_signed(),
            why: self.wanted.why.clone().unwrap_or_default(),
        });
        let removes_some = (1..from.pods()).contains(&to.pods());
        let deletion_costs =
            if removes_some { count::deletion_costs(&running.replicas, to.pods()) } else { Vec::new() };
        Some(CountChange { from, to, decision, deletion_costs })
    }
}
