//! How many replicas the present moment asks for, and why.

use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::text::count;

use crate::costs::Costs;
use crate::demand::Demand;
use crate::observation::Observation;

/// Rounding up adds half a replica on average, which is headroom too.
const ROUNDING_CREDIT: f64 = 0.5;
/// A backlog gets this long to clear, once the new replicas are ready.
const CLEARING_SECONDS: f64 = 60.0;
/// The plan is overrun when the queue holds this many times the target in work for each replica.
const OVERRUN_TARGETS: f64 = 4.0;
/// Work for this many times the replicas is a surge, which the count follows. A crowd of requests shows one sooner.
const SURGE_FACTOR: f64 = 5.0;
const SURGE_ONSET: Duration = Duration::from_secs(1);
const SURGE_SPAN: Duration = Duration::from_secs(5);
const RECENT: Duration = Duration::from_secs(2);
const STUCK_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// The mean work, and headroom for its bursts.
    Planned { work: f64, headroom: f64 },
    /// The plan has been overrun: the work of the last seconds, and what clears the queue.
    Urgent { work: f64, backlog: f64, refusals_per_second: f64 },
    /// However cheap its requests, a queue as long as the slots that does not go earns one more replica.
    Stuck { serving: u32 },
    /// With the costs not yet known, each request is given a slot.
    Slots { requests: f64, slots: f64 },
}

pub struct Situation<'a> {
    pub latest: &'a Observation,
    pub demand: &'a Demand,
    pub costs: Option<Costs>,
    pub cold_start: Duration,
    /// When each replica that is starting was asked for.
    pub starting: &'a VecDeque<Duration>,
    pub target: Duration,
}

impl Need {
    pub fn planned(demand: &Demand, spreads: f64) -> Self {
        Self::Planned { work: demand.mean(), headroom: (spreads * demand.spread() - ROUNDING_CREDIT).max(0.0) }
    }

    /// `None` while the replicas keep up.
    pub fn pressing(situation: &Situation<'_>) -> Option<Self> {
        let Situation { latest, demand, .. } = *situation;
        let refusals_per_second = demand.refusals_per_second(RECENT);
        let Some(costs) = situation.costs else {
            let (queue, refused) =
                (demand.standing_queue(RECENT), (refusals_per_second * RECENT.as_secs_f64()).round());
            let in_flight = if queue > 0 { demand.standing_in_flight(RECENT) } else { latest.running };
            let requests = f64::from(in_flight) + refused;
            return (queue > 0 || refused > 0.0).then(|| Self::Slots { requests, slots: latest.slots() });
        };
        let serving = f64::from(latest.serving);
        let queued_seconds = f64::from(latest.queued) * costs.seconds_per_request();
        let queued_targets = queued_seconds / situation.target.as_secs_f64();
        // Work that is only somewhat over may be a passing burst, which the queue absorbs.
        let is_far_over = |span| demand.work_over(span) > serving * SURGE_FACTOR;
        let is_surge = queued_targets > serving
            && (is_far_over(SURGE_SPAN) || (is_far_over(SURGE_ONSET) && demand.is_crowded(SURGE_ONSET)));
        let urgent = (refusals_per_second > 0.0 || is_surge || queued_targets > serving * OVERRUN_TARGETS).then(|| {
            let lately = demand.work_over(if refusals_per_second > 0.0 { RECENT } else { SURGE_SPAN });
            let work = if refusals_per_second > 0.0 || is_surge { lately.max(demand.mean()) } else { demand.mean() };
            let cold_start = situation.cold_start.as_secs_f64();
            let starting =
                situation.starting.iter().map(|&asked| latest.at.saturating_sub(asked).as_secs_f64().min(cold_start));
            let left = queued_seconds + (demand.mean() - serving) * cold_start - starting.sum::<f64>();
            Self::Urgent { work, backlog: left.max(0.0) / CLEARING_SECONDS, refusals_per_second }
        });
        let is_stuck = f64::from(demand.standing_queue(STUCK_FOR)) >= (serving * latest.slots()).max(1.0);
        urgent.into_iter().chain(is_stuck.then_some(Self::Stuck { serving: latest.serving })).reduce(Self::or_larger)
    }

    pub fn or_larger(self, other: Self) -> Self {
        if other.replicas() > self.replicas() { other } else { self }
    }

    pub fn replicas(self) -> f64 {
        match self {
            Self::Planned { work, headroom } => work + headroom,
            Self::Urgent { work, backlog, .. } => work + backlog,
            Self::Stuck { serving } => f64::from(serving) + 0.5,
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
            Self::Urgent { work, backlog, refusals_per_second } => format!(
                "Work is arriving for {work:.1} replicas ({tokens}; {refusals_per_second:.1} refusals/s), \
                 plus {backlog:.1} to clear a queue of {queue}"
            ),
            Self::Stuck { serving } => {
                format!(
                    "A queue of {queue} has stood behind {} for {} s ({tokens})",
                    count(serving, "replica"),
                    STUCK_FOR.as_secs()
                )
            }
            Self::Slots { requests, slots } => {
                format!(
                    "{requests:.0} requests need a slot, a replica has {slots:.0}, and its speed is not yet known ({tokens})"
                )
            }
        }
    }
}
