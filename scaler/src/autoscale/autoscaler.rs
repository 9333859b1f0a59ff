//! From observations to a replica count: up at once, down only after a calm delay seen in fresh data.

use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::text::count;

use super::attainment::{Attainment, Leeway};
use super::decision::{Decision, Limit};
use super::demand::Demand;
use super::need::{Need, Situation};
use super::observation::Observation;
use super::policy::{Policy, Target};
use super::rhythm::{Rhythm, WorkRecord};
use super::stabilizer::{Needs, Previous, Stabilizer};
use super::strain::Strain;
use crate::speed::costs::Costs;
use crate::speed::fading::Fading;
use crate::speed::learner::Learner;
use crate::speed::pressure::Pressure;

const ASSUMED_COLD_START: Duration = Duration::from_secs(60);
const LONGEST_COLD_START: Duration = Duration::from_secs(1800);
/// A service is swamped at a wake from zero, with a mean work of this many times its replicas, or with half as much
/// again over [`SWAMPED_SPAN`]. No headroom would have been enough, so late requests add none until the queue has gone.
const SWAMPED_FACTOR: f64 = 2.0;
const SWAMPED_SPAN: Duration = Duration::from_secs(30);
const SWAMPED_LASTS: Duration = Duration::from_secs(10);
/// Replicas are ready this long before the work that a rhythm foretells.
const RHYTHM_MARGIN: Duration = Duration::from_secs(15);
/// A service that sleeps is woken for this much foretold work, in replicas.
const WORK_TO_WAKE: f64 = 0.25;
const MOST_STARTING: usize = 10_000;
/// The mean time to the first token fades by a factor of e over this many streams.
const FIRST_TOKEN_MEMORY: f64 = 100.0;

/// What an autoscaler has learned that is worth keeping across a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Learned {
    pub costs: Option<Costs>,
    pub cold_start: Option<Duration>,
    /// In replicas.
    pub mean_work: f64,
    pub burstiness: f64,
    pub headroom_trim: f64,
}

/// One service's autoscaler, with all that it remembers.
#[derive(Clone, Debug, Default)]
pub struct Autoscaler {
    learner: Learner,
    demand: Demand,
    attainment: Attainment,
    rhythm: Rhythm,
    strain: Strain,
    first_token: Fading,
    cold_start: Option<Duration>,
    stabilizer: Stabilizer,
    /// When each replica that is starting was asked for, oldest first.
    starting: VecDeque<Duration>,
    previous: Option<Previous>,
    /// When the idle timeout last began to run.
    idle_since: Duration,
    swamped_until: Duration,
    /// The previous answer. A pool, an HPA or a person may have allowed fewer.
    asked_for: u32,
}

impl Autoscaler {
    pub fn restore(learned: Learned) -> Self {
        let sane = |figure: f64| if figure.abs() < 1e6 { figure } else { 0.0 };
        Self {
            learner: Learner::restore(learned.costs),
            demand: Demand::restore(sane(learned.mean_work).abs(), sane(learned.burstiness)),
            attainment: Attainment::restore(sane(learned.headroom_trim)),
            cold_start: learned.cold_start,
            ..Self::default()
        }
    }

    /// Takes up the past work that [`Self::work_records`] gave.
    pub fn restore_work(&mut self, records: &[WorkRecord]) {
        self.rhythm = Rhythm::restore(records);
    }

    pub fn work_records(&self) -> Vec<WorkRecord> {
        self.rhythm.records()
    }

    /// The longest period at which the work is known to repeat.
    pub fn rhythm(&self) -> Option<Duration> {
        self.rhythm.period()
    }

    /// Plans with `learner` from now on, and returns the one before it. [`Self::decide`] teaches the one in use.
    ///
    /// Past demand keeps the price that it had, so a need from before the swap holds the count as long as any other.
    pub fn replace_learner(&mut self, learner: Learner) -> Learner {
        std::mem::replace(&mut self.learner, learner)
    }

    pub fn learned(&self) -> Learned {
        Learned {
            costs: self.learner.costs(),
            cold_start: self.cold_start,
            mean_work: self.demand.long_mean(),
            burstiness: self.demand.burstiness(),
            headroom_trim: self.attainment.trim(),
        }
    }

    pub fn mean_first_token_seconds(&self) -> Option<f64> {
        self.first_token.value()
    }

    /// The share of the last minute's requests that were on time.
    pub fn attainment(&self) -> Option<f64> {
        self.attainment.recent()
    }

    /// Whether more of the last minute's requests were late than `target` allows.
    pub fn misses(&self, target: Target) -> bool {
        self.attainment.is_missed(target)
    }

    /// Learns from the latest observation, and gives the count to have.
    ///
    /// `current` includes replicas that are starting. Demand never depends on it, so a shortfall is not counted twice.
    pub fn decide(&mut self, latest: &Observation, policy: &Policy, current: u32) -> Decision {
        let previous = self.learn(latest, policy, current);
        let situation = Situation {
            latest,
            demand: &self.demand,
            costs: self.learner.costs(),
            cold_start: self.cold_start(),
            starting: &self.starting,
            target: policy.target.first_token,
        };
        let headroom = policy.headroom.unwrap_or(self.attainment.headroom(policy.target));
        let planned = Need::planned(&self.demand, headroom);
        let urgent = Need::urgent(&situation);
        let forecast = self.rhythm.forecast(latest.clock, situation.cold_start + RHYTHM_MARGIN);
        let foretold = forecast.filter(|forecast| forecast.work >= WORK_TO_WAKE).map(Need::Foretold);
        let [urgent_replicas, foretold_replicas] = [urgent, foretold].map(|need| need.map_or(0.0, Need::replicas));
        // A lax target lets the mean wander above the count, where a strict one keeps a replica for that.
        let laxity = (1.0 - Target::DEFAULT.allowed_misses() / policy.target.allowed_misses()).max(0.0);
        let needs = Needs {
            planned: planned.replicas() - laxity * self.demand.wander(),
            urgent: urgent_replicas,
            foretold: foretold_replicas,
            headroom,
        };
        self.strain.observe(&situation);
        self.stabilizer.record(&situation, needs, previous, current);
        self.stabilizer.forget(latest.at, policy.scale_down_delay);
        let counts = self.stabilizer.counts(&situation, policy.scale_down_delay, current);

        let idle_for = latest.at.saturating_sub(self.idle_since);
        let may_sleep = !latest.is_active() && foretold.is_none() && (current == 0 || idle_for >= policy.idle_timeout);
        let unbounded = if may_sleep && policy.min_replicas == 0 { 0 } else { counts.wanted.max(counts.kept).max(1) };
        let replicas = policy.bounded(unbounded);

        let why = if replicas == current {
            None
        } else if replicas == policy.bounded(current) {
            Some(format!("The count must be from {} to {}.", policy.min_replicas, policy.max_replicas))
        } else if replicas == 0 {
            Some(format!("No request has come for {} s.", idle_for.as_secs()))
        } else if current == 0 && replicas == 1 && latest.is_active() {
            Some("A request has come, and there are 0 replicas.".into())
        } else if replicas > current {
            let need = [urgent, foretold].into_iter().flatten().fold(planned, Need::or_larger);
            Some(explain_rise(&situation, need, counts.wanted))
        } else {
            Some(explain_fall(&situation, replicas, counts.calm_for))
        };
        let limit = if counts.wanted > policy.max_replicas {
            Some(Limit::Maximum)
        } else if !latest.complete {
            Some(Limit::StaleData)
        } else {
            None
        };
        self.asked_for = replicas;
        let could_sleep = policy.min_replicas == 0 && foretold.is_none();
        Decision { replicas, limit, why, pressure: self.pressure(latest.at, foretold_replicas, could_sleep) }
    }

    fn pressure(&self, now: Duration, foretold: f64, could_sleep: bool) -> Pressure {
        let cold_start = self.cold_start();
        let seconds_per_request = self.learner.costs().map(|costs| costs.seconds_per_request());
        Pressure {
            activity: self.strain.activity(now, could_sleep),
            work: self.demand.mean().max(foretold),
            deviation: self.demand.lasting_deviation(),
            requests_per_replica_second: seconds_per_request.map_or(1.0, |seconds| 1.0 / seconds.max(1e-3)),
            overloaded_below: self.strain.overloaded_below(now, cold_start),
            risen_to: self.stabilizer.risen_within(now, cold_start * 2),
            cold_start_seconds: cold_start.as_secs_f64(),
        }
    }

    /// Returns the time and the count of the previous call. The first call is its own previous one.
    fn learn(&mut self, latest: &Observation, policy: &Policy, current: u32) -> Previous {
        let now = latest.at;
        if self.previous.is_none() || !latest.is_idle() {
            self.idle_since = now;
        }
        let this = Previous { at: now, replicas: current };
        let previous = self.previous.replace(this).unwrap_or(this);
        self.cold_start = latest.startup.or(self.cold_start);
        self.track_starting(latest.serving, previous, current);

        let flow = &latest.flow;
        self.learner.observe(flow, latest.slots_per_replica);
        let foretold = self.rhythm.forecast(latest.clock, RHYTHM_MARGIN).map_or(0.0, |forecast| forecast.work);
        self.demand.observe(latest, self.learner.costs(), self.cold_start(), foretold);
        self.rhythm.observe(latest.clock, |span| latest.complete.then(|| self.demand.work_over(span)));
        self.first_token.add(flow.first_token_micros as f64 / 1e6, flow.first_tokens as f64, FIRST_TOKEN_MEMORY);
        if self.is_swamped(latest) {
            self.swamped_until = now + SWAMPED_LASTS;
        }
        let is_start_overdue = self.starting.front().is_some_and(|&asked| now > asked + self.cold_start() * 2);
        let leeway = Leeway {
            to_rise: (self.asked_for..policy.max_replicas).contains(&current)
                && !is_start_overdue
                && now >= self.swamped_until,
            to_fall: current > policy.min_replicas.max(1),
        };
        self.attainment.observe(latest, now.saturating_sub(previous.at).as_secs_f64(), policy.target, leeway);
        previous
    }

    fn track_starting(&mut self, serving: u32, previous: Previous, current: u32) {
        let starting = (current.saturating_sub(serving) as usize).min(MOST_STARTING);
        let removed = previous.replicas.saturating_sub(current) as usize;
        // The newest are the first to be removed, and the oldest become ready.
        self.starting.truncate(self.starting.len().saturating_sub(removed));
        self.starting.drain(..self.starting.len().saturating_sub(starting));
        self.starting.resize(starting, previous.at);
    }

    fn is_swamped(&self, latest: &Observation) -> bool {
        let work = self.demand.mean().max(self.demand.work_over(SWAMPED_SPAN) / 1.5);
        let is_still_queued = latest.at < self.swamped_until && f64::from(latest.queued) > latest.slots();
        latest.serving == 0 || work > f64::from(latest.serving) * SWAMPED_FACTOR || is_still_queued
    }

    fn cold_start(&self) -> Duration {
        self.cold_start.unwrap_or(ASSUMED_COLD_START).min(LONGEST_COLD_START)
    }
}

fn explain_rise(situation: &Situation<'_>, need: Need, wanted: u32) -> String {
    let cause = need.explain(situation);
    if f64::from(wanted) + 1.0 <= need.replicas() {
        format!("{cause}, but the recent requests could have used only {wanted}.")
    } else {
        format!("{cause}.")
    }
}

fn explain_fall(situation: &Situation<'_>, replicas: u32, calm_for: Duration) -> String {
    format!(
        "The load has fitted in {} for {} s ({:.0} tokens/s now).",
        count(replicas, "replica"),
        calm_for.as_secs(),
        situation.demand.tokens_per_second()
    )
}
