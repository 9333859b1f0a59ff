//! The work that arrives, in replicas: its mean, its bursts, and what it is right now.

use std::collections::VecDeque;
use std::time::Duration;

use crate::costs::Costs;
use crate::fading::Fading;
use crate::observation::Observation;

/// An engine refuses an overlong prompt at once, so no prompt is priced above this many mean ones.
const LONGEST_PROMPT_IN_MEANS: f64 = 32.0;
/// No figure from any report counts for more replicas than a service can have.
const MOST_WORK: f64 = 1e5;
/// Over these times, in seconds, the past fades by a factor of e.
const TOKENS_MEMORY: f64 = 3.0;
const MEAN_MEMORY: f64 = 100.0;
const BURSTS_MEMORY: f64 = 1800.0;
/// Traffic has only just begun if its mean was below this share of what it is now.
const START_OF_TRAFFIC: f64 = 0.05;
/// Work that has been this many times what was foreseen, in both halves of this span, is at a new level.
const NEW_LEVEL: f64 = 1.15;
const LEVEL_SPAN: Duration = Duration::from_secs(60);
const BURST_SPAN: Duration = Duration::from_secs(3);
/// How much past a restored figure stands for.
const RESTORED_SECONDS: f64 = 120.0;

#[derive(Clone, Copy, Debug, Default)]
struct Moment {
    at: Duration,
    seconds: f64,
    /// Replica-seconds that arrived in those seconds.
    work: f64,
    arrived: f64,
    refused: f64,
    running: u32,
    queued: u32,
    mean: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Oldest first, back to one cold start or one level span before the last burst span.
    past: VecDeque<Moment>,
    mean: Fading,
    long_mean: Fading,
    squared_excess: Fading,
    tokens_per_second: Fading,
    arrivals_per_second: Fading,
}

impl Demand {
    pub fn restore(mean: f64, burstiness: f64) -> Self {
        let seeded = |value| Fading::seeded(value, RESTORED_SECONDS);
        Self { long_mean: seeded(mean), squared_excess: seeded((mean * burstiness).powi(2) / 2.0), ..Self::default() }
    }

    pub fn observe(&mut self, observation: &Observation, costs: Option<Costs>, cold_start: Duration) {
        let Observation { at, flow, queued, .. } = *observation;
        let previous = self.past.back().copied().unwrap_or(Moment { at, queued, ..Moment::default() });
        let seconds = at.saturating_sub(previous.at).as_secs_f64();
        // An unstreamed answer's tokens are all counted at its end, and are no burst.
        self.tokens_per_second.add(flow.generated_tokens as f64, seconds, TOKENS_MEMORY);
        let by_slots = flow.slot_micros as f64 / 1e6 / observation.slots();
        let work = costs.map_or(by_slots, |costs| {
            let bytes =
                (flow.arrived_bytes as f64).min(flow.arrived as f64 * costs.prompt_bytes * LONGEST_PROMPT_IN_MEANS);
            let unserved = f64::from(queued) - f64::from(previous.queued) + flow.refused as f64;
            // No more can have been generated than the replicas that were busy could make.
            let busy = (flow.slot_micros as f64 / 1e6).min(f64::from(observation.serving) * seconds);
            let generating = (self.tokens_per_second.or_zero() * seconds * costs.seconds_per_output_token).min(busy);
            bytes * costs.seconds_per_prompt_byte
                + generating
                + unserved * costs.output_tokens * costs.seconds_per_output_token
        });
        // What a missing report would have told is not nothing.
        let least = if observation.complete { -MOST_WORK } else { self.mean() };
        let work = work.min(MOST_WORK * seconds).max(least * seconds);
        self.arrivals_per_second.add(flow.arrived as f64, seconds, MEAN_MEMORY);
        self.mean.add(work, seconds, MEAN_MEMORY);
        self.past.push_back(Moment {
            at,
            seconds,
            work,
            arrived: flow.arrived as f64,
            refused: flow.refused as f64,
            running: observation.running,
            queued,
            mean: self.mean(),
        });
        while self.past.get(1).is_some_and(|second| second.at + cold_start.max(LEVEL_SPAN) + BURST_SPAN * 2 <= at) {
            self.past.pop_front();
        }
        // What has been learned of the traffic outlasts a night at zero replicas.
        if observation.serving > 0 && observation.complete {
            // Replicas that are ready now were planned a cold start ago. Only a rise since then hurts.
            // But the very start of traffic happens once, and says nothing of its bursts.
            let then = self
                .past
                .get(self.past.partition_point(|moment| moment.at + cold_start + BURST_SPAN * 2 < at))
                .map_or(0.0, |moment| moment.mean);
            let foreseen = if then > self.mean() * START_OF_TRAFFIC { then } else { self.mean() };
            // Nor does a rise that has lasted.
            let halves = [LEVEL_SPAN / 2, LEVEL_SPAN].map(|span| self.work_over(span));
            let level = halves[0].min(2.0 * halves[1] - halves[0]);
            let foreseen = if level > foreseen * NEW_LEVEL { level } else { foreseen };
            let excess = (self.burst() - foreseen).max(0.0);
            self.squared_excess.add(excess * excess * seconds, seconds, BURSTS_MEMORY);
            self.long_mean.add(self.mean() * seconds, seconds, BURSTS_MEMORY);
        }
    }

    pub fn mean(&self) -> f64 {
        self.mean.or_zero().max(0.0)
    }

    pub fn long_mean(&self) -> f64 {
        self.long_mean.or_zero()
    }

    /// The standard deviation of work that is as likely to rise so far above its mean.
    pub fn spread(&self) -> f64 {
        (2.0 * self.squared_excess.or_zero()).sqrt()
    }

    /// The spread over the mean.
    pub fn burstiness(&self) -> f64 {
        self.spread() / self.long_mean().max(0.01)
    }

    /// The work of the last few seconds.
    pub fn burst(&self) -> f64 {
        self.work_over(BURST_SPAN)
    }

    pub fn work_over(&self, span: Duration) -> f64 {
        self.per_second(span, |moment| moment.work)
    }

    pub fn tokens_per_second(&self) -> f64 {
        self.tokens_per_second.or_zero()
    }

    /// Whether more requests have come in `span` than chance would bring: six standard deviations more.
    pub fn is_crowded(&self, span: Duration) -> bool {
        let [came, usual] = [self.per_second(span, |moment| moment.arrived), self.arrivals_per_second.or_zero()]
            .map(|rate| rate * span.as_secs_f64());
        came > usual + 6.0 * usual.max(1.0).sqrt()
    }

    pub fn refusals_per_second(&self, span: Duration) -> f64 {
        self.per_second(span, |moment| moment.refused)
    }

    /// The shortest that the queue has been for the whole of `span`.
    pub fn standing_queue(&self, span: Duration) -> u32 {
        self.least(span, |moment| moment.queued)
    }

    /// A request that has just left a gateway may be in its report and a pod's at once, but not for all of `span`.
    pub fn standing_in_flight(&self, span: Duration) -> u32 {
        self.least(span, |moment| moment.running.saturating_add(moment.queued))
    }

    fn least(&self, span: Duration, figure: impl Fn(&Moment) -> u32) -> u32 {
        let now = self.past.back().map_or(Duration::ZERO, |latest| latest.at);
        let start = self.past.iter().rposition(|moment| moment.at + span <= now);
        start.and_then(|start| self.past.range(start..).map(&figure).min()).unwrap_or(0)
    }

    fn per_second(&self, span: Duration, amount: impl Fn(&Moment) -> f64) -> f64 {
        let (mut sum, mut seconds) = (0.0, 0.0);
        for moment in self.past.iter().rev() {
            // Rounds are never exactly a second apart.
            if seconds > span.as_secs_f64() - 0.25 {
                break;
            }
            (sum, seconds) = (sum + amount(moment), seconds + moment.seconds);
        }
        (sum / f64::max(seconds, span.as_secs_f64() - 0.25)).max(0.0)
    }
}
