//! How many replicas' worth of work a service has, from its queue and its measured tokens per second.

use std::collections::VecDeque;
use std::time::Duration;

use weir_protocol::report::Totals;

/// Throughput and the use of slots are means over this long.
const WINDOW: Duration = Duration::from_secs(10);
/// A queue counts once it has stood this long, and refusals are a rate over it.
const RECENT: Duration = Duration::from_secs(2);
/// Measurements fade by a factor of e over this much busy time. At rest they stand still.
const MEMORY_SECONDS: f64 = 60.0;
/// A replica's capacity is known after this much time with every slot taken.
const MIN_FULL_SECONDS: f64 = 1.5;
/// A backlog gets as long to clear as a replica takes to start, within these bounds.
const BACKLOG_HORIZON: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

/// One round of load reports.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    /// Measured from any fixed start.
    pub at: Duration,
    /// Replicas that take requests.
    pub serving: u32,
    pub slots_per_replica: u32,
    pub queued: u32,
    /// What all replicas counted since the previous observation.
    pub flow: Totals,
    /// Every serving replica has reported lately, and there is at least one.
    pub complete: bool,
    /// How long a replica takes from creation to ready.
    pub startup: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// Oldest first. The first only marks where the window starts: its flow lies before it.
    window: VecDeque<Observation>,
    capacity: FadingRatio,
    output: FadingRatio,
    first_token: FadingRatio,
}

/// Replicas' worth of work, by kind.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    pub running: f64,
    pub queued: f64,
    pub refused: f64,
    /// The figures behind those three.
    pub tokens_per_second: f64,
    pub queue_depth: u32,
    pub refusals_per_second: f64,
}

impl Need {
    pub fn replicas(&self) -> f64 {
        self.running + self.queued + self.refused
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct FadingRatio {
    amount: f64,
    per: f64,
}

impl FadingRatio {
    fn add(self, kept: f64, amount: f64, per: f64) -> Self {
        Self { amount: self.amount * kept + amount, per: self.per * kept + per }
    }

    fn value(self, min_per: f64) -> Option<f64> {
        (self.per >= min_per && self.amount > 0.0).then(|| self.amount / self.per)
    }
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

impl Demand {
    #[must_use]
    pub fn observe(mut self, observation: Observation) -> Self {
        let Observation { at, flow, .. } = observation;
        if flow.slot_micros > 0 {
            let elapsed = self.window.back().map_or(Duration::ZERO, |previous| at.saturating_sub(previous.at));
            let kept = (-elapsed.as_secs_f64() / MEMORY_SECONDS).exp();
            self.capacity = self.capacity.add(kept, flow.full_tokens as f64, seconds(flow.full_micros));
            self.output = self.output.add(kept, flow.generated_tokens as f64, flow.answered as f64);
            self.first_token = self.first_token.add(kept, seconds(flow.first_token_micros), flow.first_tokens as f64);
        }
        self.window.push_back(observation);
        while self.window.get(1).is_some_and(|second| second.at + WINDOW <= at) {
            self.window.pop_front();
        }
        self
    }

    /// Tokens per second that one replica generates with every slot taken.
    pub fn capacity(&self) -> Option<f64> {
        self.capacity.value(MIN_FULL_SECONDS)
    }

    fn mean_output_tokens(&self) -> Option<f64> {
        self.output.value(0.5)
    }

    pub fn mean_first_token_seconds(&self) -> Option<f64> {
        self.first_token.value(0.5)
    }

    /// The replica-seconds that one request takes.
    pub fn request_cost(&self) -> Option<f64> {
        Some(self.mean_output_tokens()? / self.capacity()?)
    }

    pub fn latest(&self) -> Observation {
        self.window.back().copied().unwrap_or_default()
    }

    pub fn need(&self) -> Need {
        let latest = self.latest();
        let (serving, slots) = (f64::from(latest.serving), f64::from(latest.slots_per_replica.max(1)));
        let tokens_per_second = self.rate(WINDOW, |flow| flow.generated_tokens as f64);
        let refusals_per_second = self.rate(RECENT, |flow| flow.refused as f64);

        // Slots show prefill and unstreamed work. Tokens show when fewer, fuller replicas could not keep up.
        let by_slots = self.rate(WINDOW, |flow| seconds(flow.slot_micros)) / slots;
        let by_tokens = self.capacity().map_or(0.0, |capacity| tokens_per_second / capacity);
        let queue_depth = self.standing_queue();
        let stuck = self.queue_growth() >= 0.0 && f64::from(queue_depth) >= (serving * slots).max(1.0);
        let running = by_slots.max(by_tokens).min(serving);

        // More replicas than give every waiting request a slot would stand idle.
        let slot_each = f64::from(queue_depth) / slots;
        let (queued, refused) = match self.request_cost() {
            Some(cost) => {
                let horizon = latest.startup.unwrap_or(BACKLOG_HORIZON.1).clamp(BACKLOG_HORIZON.0, BACKLOG_HORIZON.1);
                let backlog = cost * (self.queue_growth() + f64::from(queue_depth) / horizon.as_secs_f64());
                // However cheap its requests, a queue as long as the slots that is not shrinking earns one more replica.
                let least = if stuck { serving + 0.5 - running } else { 0.0 };
                (backlog.max(least).min(slot_each), cost * refusals_per_second)
            }
            None => (slot_each, refusals_per_second * RECENT.as_secs_f64() / slots),
        };
        Need { running, queued, refused, tokens_per_second, queue_depth, refusals_per_second }
    }

    /// The observations of the last `span`, after the one that marks its start.
    fn last(&self, span: Duration) -> impl Iterator<Item = &Observation> {
        let now = self.latest().at;
        self.window.iter().skip(self.window.iter().rposition(|observation| observation.at + span <= now).unwrap_or(0))
    }

    fn per_second(&self, amount: f64, span: Duration) -> f64 {
        let start = self.last(span).next().map_or(Duration::ZERO, |first| first.at);
        amount / self.latest().at.saturating_sub(start).max(Duration::from_secs(1)).as_secs_f64()
    }

    fn rate(&self, span: Duration, amount: impl Fn(&Totals) -> f64) -> f64 {
        self.per_second(self.last(span).skip(1).fold(0.0, |sum, observation| sum + amount(&observation.flow)), span)
    }

    fn standing_queue(&self) -> u32 {
        self.last(RECENT).map(|observation| observation.queued).min().unwrap_or(0)
    }

    /// Requests per second that arrive beyond what is served. While a backlog clears it is negative.
    fn queue_growth(&self) -> f64 {
        let before = self.window.front().map_or(0, |first| first.queued);
        self.per_second(f64::from(self.latest().queued) - f64::from(before), WINDOW)
    }
}
