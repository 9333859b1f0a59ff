//! The work that arrives, in replicas: its mean, its bursts, and what it is right now.

use std::time::Duration;

use super::history::History;
use super::observation::Observation;
use super::spikes::{SpikeFilter, Work};
use crate::speed::costs::Costs;
use crate::speed::fading::Fading;

/// The longest span over which requests can be looked up: their arrivals, their refusals and the queue.
pub const REQUESTS_SPAN: Duration = Duration::from_secs(5);
/// An engine refuses an overlong prompt at once, so no prompt is priced above this many mean ones.
const LONGEST_PROMPT_IN_MEANS: f64 = 32.0;
/// No figure from any report counts for more replicas than a service can have.
const MOST_WORK: f64 = 1e5;
/// One observation is no surprise up to this many times the mean work, plus as many deviations and mean requests.
const USUAL_MEANS: f64 = 3.0;
const USUAL_DEVIATIONS: f64 = 6.0;
const USUAL_REQUESTS: f64 = 8.0;
/// An unstreamed answer's tokens are all counted at its end. A report may hold this many seconds of each replica's.
const LONGEST_LUMP_SECONDS: f64 = 60.0;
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
/// The mean work wanders by chance, within this many standard deviations of the work. For bursty work that is far more
/// than the mean wanders, so it is at most the second times the mean's root.
const WANDER_DEVIATIONS: f64 = 0.7;
const MOST_WANDER: f64 = 0.35;
const LASTING_SPAN: Duration = Duration::from_secs(15);
const JUMP_DEVIATIONS: f64 = 6.0;
/// How much past a restored figure stands for.
const RESTORED_SECONDS: f64 = 120.0;

/// The requests of one observation.
#[derive(Clone, Copy, Debug, Default)]
struct Requests {
    arrived: u64,
    refused: u64,
    running: u32,
    queued: u32,
}

/// What is remembered of one service's traffic.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    requests: History<Requests>,
    /// The replica-seconds that arrived in each observation.
    work: History<f64>,
    spikes: SpikeFilter,
    /// The same, as far as they are believed. All that is learned rests on these.
    believed_work: History<f64>,
    past_means: History<f64>,
    mean: Fading,
    long_mean: Fading,
    squared_excess: Fading,
    squared_lasting_excess: Fading,
    tokens_per_second: Fading,
    arrivals_per_second: Fading,
}

impl Demand {
    pub fn restore(mean: f64, burstiness: f64) -> Self {
        let seeded = |value| Fading::seeded(value, RESTORED_SECONDS);
        let squared_excess = seeded((mean * burstiness).powi(2) / 2.0);
        Self { long_mean: seeded(mean), squared_excess, squared_lasting_excess: squared_excess, ..Self::default() }
    }

    /// `foretold` is the work that a rhythm has had replicas ready for.
    pub fn observe(&mut self, observation: &Observation, costs: Option<Costs>, cold_start: Duration, foretold: f64) {
        let observation = &Observation { flow: observation.flow.without_flex(), ..*observation };
        let Observation { at, ref flow, running, queued, .. } = *observation;
        let seconds = at.saturating_sub(self.work.latest_at().unwrap_or(at)).as_secs_f64();
        let replicas = f64::from(observation.serving.max(1));
        let decode_rate = costs.and_then(|costs| costs.decode_tokens_per_second()).unwrap_or(f64::MAX);
        let tokens = (flow.generated_tokens as f64).min(decode_rate * replicas * LONGEST_LUMP_SECONDS);
        self.tokens_per_second.add(tokens, seconds, TOKENS_MEMORY);
        let reported = match costs {
            Some(costs) => self.price(observation, costs, seconds),
            None => flow.slot_micros as f64 / 1e6 / observation.slots(),
        };
        // What a missing report would have told is not nothing.
        let least = if observation.complete { -MOST_WORK } else { self.mean() };
        let work = reported.min(MOST_WORK * seconds).max(least * seconds);
        self.arrivals_per_second.add_events(flow.arrived as f64, seconds, MEAN_MEMORY);
        let request = costs.map_or(0.0, |costs| costs.seconds_per_request());
        let usual_rate = replicas.max(self.mean() * USUAL_MEANS + self.deviation() * USUAL_DEVIATIONS);
        let usual = usual_rate * seconds + request * USUAL_REQUESTS;
        let in_flight = request * (f64::from(running) + f64::from(queued));
        let believed = self.spikes.believe(Work { reported: work, usual, in_flight });
        self.mean.add(believed, seconds, MEAN_MEMORY);

        let requests = Requests { arrived: flow.arrived, refused: flow.refused, running, queued };
        self.requests.push(at, requests, REQUESTS_SPAN);
        self.work.push(at, work, LEVEL_SPAN);
        self.believed_work.push(at, believed, LASTING_SPAN);
        self.past_means.push(at, self.mean(), cold_start.max(LEVEL_SPAN) + BURST_SPAN * 2);
        // What has been learned of the traffic outlasts a night at zero replicas.
        if observation.is_load_known() {
            let foreseen = self.foreseen(cold_start).max(foretold);
            let squared_excess = |span| (self.believed_work.per_second(span, |work| work) - foreseen).max(0.0).powi(2);
            let [short, lasting] = [BURST_SPAN, LASTING_SPAN].map(squared_excess);
            self.squared_excess.add(short * seconds, seconds, BURSTS_MEMORY);
            self.squared_lasting_excess.add(lasting * seconds, seconds, BURSTS_MEMORY);
            self.long_mean.add(self.mean() * seconds, seconds, BURSTS_MEMORY);
        }
    }

    /// The replica-seconds that have arrived in the `seconds` since the previous observation.
    fn price(&self, observation: &Observation, costs: Costs, seconds: f64) -> f64 {
        let flow = &observation.flow;
        let most_bytes = flow.arrived as f64 * costs.prompt_bytes * LONGEST_PROMPT_IN_MEANS;
        let prefill = (flow.arrived_bytes as f64).min(most_bytes) * costs.seconds_per_prompt_byte;
        // No more can have been generated than the replicas that were busy could make.
        let busy = (flow.slot_micros as f64 / 1e6).min(f64::from(observation.serving) * seconds);
        let generated = (self.tokens_per_second() * seconds * costs.seconds_per_output_token).min(busy);
        let queued_before = self.requests.latest().map_or(observation.queued, |requests| requests.queued);
        let unserved = f64::from(observation.queued) - f64::from(queued_before) + flow.refused as f64;
        prefill + generated + unserved * costs.output_tokens * costs.seconds_per_output_token
    }

    /// The work that is no surprise. Only what is above it counts as a burst.
    fn foreseen(&self, cold_start: Duration) -> f64 {
        // Replicas that are ready now were planned a cold start ago. Only a rise since then hurts.
        let then = self.past_means.oldest_within(cold_start + BURST_SPAN * 2).unwrap_or(0.0);
        // But the very start of traffic happens once, and says nothing of its bursts.
        let planned_for = if then > self.mean() * START_OF_TRAFFIC { then } else { self.mean() };
        // Nor does a rise that has lasted.
        let level = self.level_over(LEVEL_SPAN);
        if level > planned_for * NEW_LEVEL { level } else { planned_for }
    }

    pub fn mean(&self) -> f64 {
        self.mean.or_zero().max(0.0)
    }

    pub fn long_mean(&self) -> f64 {
        self.long_mean.or_zero()
    }

    /// The standard deviation of work that is as likely as this work to rise far above its mean.
    pub fn deviation(&self) -> f64 {
        (2.0 * self.squared_excess.or_zero()).sqrt()
    }

    /// How far chance may move the mean. A count that followed that would flap.
    pub fn wander(&self) -> f64 {
        (WANDER_DEVIATIONS * self.deviation()).min(MOST_WANDER * self.mean().sqrt())
    }

    /// The standard deviation of the rises that last too long for a queue to absorb.
    pub fn lasting_deviation(&self) -> f64 {
        (2.0 * self.squared_lasting_excess.or_zero()).sqrt()
    }

    /// The standard deviation over the mean.
    pub fn burstiness(&self) -> f64 {
        self.deviation() / self.long_mean().max(0.01)
    }

    /// The work of the last few seconds.
    pub fn burst(&self) -> f64 {
        self.believed_work.per_second(BURST_SPAN, |work| work)
    }

    /// The mean work of the last `span`, which is at most a minute.
    pub fn work_over(&self, span: Duration) -> f64 {
        self.work.per_second(span, |work| work)
    }

    /// The work that both halves of the last `span` have had, so that one burst does not count.
    pub fn level_over(&self, span: Duration) -> f64 {
        let later_half = self.work_over(span / 2);
        later_half.min(2.0 * self.work_over(span) - later_half)
    }

    pub fn tokens_per_second(&self) -> f64 {
        self.tokens_per_second.or_zero()
    }

    /// Whether more requests have come in `span` than chance would bring: six standard deviations more.
    pub fn has_arrival_spike(&self, span: Duration) -> bool {
        let came = self.requests.per_second(span, |requests| requests.arrived as f64) * span.as_secs_f64();
        let usual = self.arrivals_per_second.or_zero() * span.as_secs_f64();
        came > usual + 6.0 * usual.max(1.0).sqrt()
    }

    /// How many more requests are in flight than `span` ago, if that is more than chance would bring in all.
    pub fn jump_within(&self, span: Duration) -> Option<u32> {
        let in_flight = |requests: Requests| requests.running.saturating_add(requests.queued);
        let (before, age) = self.requests.latest_before(span)?;
        let jump = in_flight(self.requests.latest()?).saturating_sub(in_flight(before));
        let usual = self.arrivals_per_second.or_zero() * age.as_secs_f64();
        (f64::from(jump) > JUMP_DEVIATIONS * usual.max(3.0).sqrt()).then_some(jump)
    }

    pub fn refusals_per_second(&self, span: Duration) -> f64 {
        self.requests.per_second(span, |requests| requests.refused as f64)
    }

    /// The shortest that the queue has been for the whole of `span`.
    pub fn least_queued(&self, span: Duration) -> u32 {
        self.requests.least(span, |requests| requests.queued)
    }

    /// The fewest requests that have been in flight for the whole of `span`. A request that has just left a gateway may
    /// be in its report and a pod's at once, but not for that long.
    pub fn least_in_flight(&self, span: Duration) -> u32 {
        self.requests.least(span, |requests| requests.running.saturating_add(requests.queued))
    }
}
