//! How many replicas the present moment asks for, and why.

use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::text::count;

use super::demand::{Demand, REQUESTS_SPAN};
use super::observation::Observation;
use super::rhythm::Forecast;
use crate::speed::costs::Costs;

/// Rounding up adds half a replica on average, which is headroom too.
const ROUNDING_CREDIT: f64 = 0.5;
/// A backlog gets this long to clear, once the new replicas are ready.
const CLEARING_SECONDS: f64 = 60.0;
/// The plan is overrun when the queue holds this many times the target in work for each replica.
const OVERRUN_TARGETS: f64 = 4.0;
/// Work for this many times the replicas is a surge, which the count follows. A spike in arrivals shows one sooner.
const SURGE_FACTOR: f64 = 5.0;
const SURGE_ONSET: Duration = Duration::from_secs(1);
const SURGE_SPAN: Duration = Duration::from_secs(5);
const OVERRUN_SPAN: Duration = Duration::from_secs(10);
const ONSET_SPAN: Duration = Duration::from_millis(500);
const ONSET_QUEUED_PER_REPLICA: u32 = 3;
const RECENT: Duration = Duration::from_secs(2);
const LONG_QUEUE_SPAN: Duration = REQUESTS_SPAN;

/// A reason to have replicas, with its figures. Work, headroom and backlog are in replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The mean work, and headroom for its bursts.
    Planned { work: f64, headroom: f64 },
    /// The work that came at this point of the last few periods.
    Foretold(Forecast),
    /// A queue has appeared from one moment to the next. How much work is behind it is not yet known.
    Onset { serving: u32 },
    /// The plan has been overrun: the work of the last seconds, and what clears the queue.
    Overrun { work: f64, backlog: f64, refusals_per_second: f64 },
    /// However cheap its requests, a queue as long as the slots that does not go earns one more replica.
    LongQueue { serving: u32 },
    /// With the costs not yet known, each request is given a slot.
    Slots { requests: f64, slots: f64 },
}

/// All that a need is worked out from.
pub struct Situation<'a> {
    pub latest: &'a Observation,
    pub demand: &'a Demand,
    pub costs: Option<Costs>,
    pub cold_start: Duration,
    /// When each replica that is starting was asked for.
    pub starting: &'a VecDeque<Duration>,
    /// The target time to the first token.
    pub target: Duration,
}

impl Need {
    /// The need that there always is, with headroom for this many standard deviations of the work.
    pub fn planned(demand: &Demand, deviations: f64) -> Self {
        Self::Planned { work: demand.mean(), headroom: (deviations * demand.deviation() - ROUNDING_CREDIT).max(0.0) }
    }

    /// The need that a queue or refusals show. `None` while the replicas keep up.
    pub fn urgent(situation: &Situation<'_>) -> Option<Self> {
        let Some(costs) = situation.costs else { return Self::slots(situation) };
        let needs = [Self::overrun(situation, costs), Self::long_queue(situation), Self::onset(situation, costs)];
        needs.into_iter().flatten().reduce(Self::or_larger)
    }

    fn slots(&Situation { latest, demand, .. }: &Situation<'_>) -> Option<Self> {
        let has_queue = demand.least_queued(RECENT) > 0;
        let refused = (demand.refusals_per_second(RECENT) * RECENT.as_secs_f64()).round();
        if !has_queue && refused == 0.0 {
            return None;
        }
        let in_flight = if has_queue { demand.least_in_flight(RECENT) } else { latest.running };
        Some(Self::Slots { requests: f64::from(in_flight) + refused, slots: latest.slots() })
    }

    fn overrun(situation: &Situation<'_>, costs: Costs) -> Option<Self> {
        let Situation { latest, demand, .. } = *situation;
        let serving = f64::from(latest.serving);
        let refusals_per_second = demand.refusals_per_second(RECENT);
        let queued_seconds = f64::from(latest.queued) * costs.seconds_per_request();
        let queued_targets = queued_seconds / situation.target.as_secs_f64();
        // Work that is only somewhat over may be a passing burst, which the queue absorbs.
        let is_far_over = |span| demand.work_over(span) > serving * SURGE_FACTOR;
        let is_surge = queued_targets > serving
            && (is_far_over(SURGE_SPAN) || (is_far_over(SURGE_ONSET) && demand.has_arrival_spike(SURGE_ONSET)));
        let work = if refusals_per_second > 0.0 {
            demand.work_over(RECENT).max(demand.mean())
        } else if is_surge {
            demand.work_over(SURGE_SPAN).max(demand.mean())
        } else if queued_targets > serving * OVERRUN_TARGETS {
            demand.level_over(OVERRUN_SPAN).max(demand.mean())
        } else {
            return None;
        };
        // The queue as it will be one cold start from now. Replicas that are already starting will have helped.
        let cold_start = situation.cold_start.as_secs_f64();
        let head_start = |&asked: &Duration| latest.at.saturating_sub(asked).as_secs_f64().min(cold_start);
        let helped_seconds: f64 = situation.starting.iter().map(head_start).sum();
        let left_seconds = queued_seconds + (demand.mean() - serving) * cold_start - helped_seconds;
        Some(Self::Overrun { work, backlog: left_seconds.max(0.0) / CLEARING_SECONDS, refusals_per_second })
    }

    fn onset(&Situation { latest, demand, target, .. }: &Situation<'_>, costs: Costs) -> Option<Self> {
        let requests = demand.jump_within(ONSET_SPAN)?.max(latest.queued);
        let targets = f64::from(requests) * costs.seconds_per_request() / target.as_secs_f64();
        let is_onset =
            latest.queued / ONSET_QUEUED_PER_REPLICA >= latest.serving.max(1) && targets > f64::from(latest.serving);
        is_onset.then_some(Self::Onset { serving: latest.serving })
    }

    fn long_queue(&Situation { latest, demand, .. }: &Situation<'_>) -> Option<Self> {
        let all_slots = (f64::from(latest.serving) * latest.slots()).max(1.0);
        let is_long = f64::from(demand.least_queued(LONG_QUEUE_SPAN)) >= all_slots;
        is_long.then_some(Self::LongQueue { serving: latest.serving })
    }

    pub fn or_larger(self, other: Self) -> Self {
        if other.replicas() > self.replicas() { other } else { self }
    }

    pub fn replicas(self) -> f64 {
        match self {
            Self::Planned { work, headroom } => work + headroom,
            Self::Overrun { work, backlog, .. } => work + backlog,
            Self::Foretold(forecast) => forecast.work,
            Self::LongQueue { serving } | Self::Onset { serving } => f64::from(serving) + 0.5,
            Self::Slots { requests, slots } => requests / slots,
        }
    }

    /// A sentence without its full stop.
    pub fn explain(self, situation: &Situation<'_>) -> String {
        let capacity = situation.costs.and_then(|costs| costs.capacity());
        let each = capacity.map(|capacity| format!(", of {capacity:.0} for each full replica")).unwrap_or_default();
        let tokens = format!("{:.0} tokens/s now{each}", situation.demand.tokens_per_second());
        let queue = situation.latest.queued;
        match self {
            Self::Planned { work, headroom } => {
                format!("The mean work is {work:.1} replicas ({tokens}), plus {headroom:.1} for its bursts")
            }
            Self::Overrun { work, backlog, refusals_per_second } => format!(
                "Work is arriving for {work:.1} replicas ({tokens}; {refusals_per_second:.1} refusals/s), \
                 plus {backlog:.1} to clear a queue of {queue}"
            ),
            Self::Foretold(Forecast { work, period }) => format!(
                "The load repeats every {:.0} minutes, and is about to be {work:.1} replicas of work",
                period.as_secs_f64() / 60.0
            ),
            Self::Onset { serving } => {
                format!("A queue of {queue} has just sprung up behind {} ({tokens})", count(serving, "replica"))
            }
            Self::LongQueue { serving } => format!(
                "A queue of {queue} has stood behind {} for {} s ({tokens})",
                count(serving, "replica"),
                LONG_QUEUE_SPAN.as_secs()
            ),
            Self::Slots { requests, slots } => format!(
                "{requests:.0} requests need a slot, a replica has {slots:.0}, and its speed is not yet known ({tokens})"
            ),
        }
    }
}
