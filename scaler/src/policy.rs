//! From demand to a replica count: up at once, down only after a calm delay seen in fresh data.

use std::time::Duration;

use weir_protocol::peak::RecentPeak;
use weir_protocol::text::count;

use crate::demand::{Demand, Need};

/// Work below this share of a replica adds none.
const NOISE: f64 = 0.05;
/// A replica goes only if the rest would then be at most this busy, so that the count does not flap.
const MAX_SHARE_AFTER_SHRINKING: f64 = 0.9;
/// With no delay set, it is a replica's start-up time within these bounds.
const DEFAULT_DELAY: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(300));

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub scale_down_delay: Option<Duration>,
}

/// What one decision leaves for the next.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The counts that the load would have let us shrink to.
    floors: RecentPeak,
    /// Since when every observation has been complete.
    complete_since: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The load asks for more than the maximum.
    Maximum,
    /// A replica's load is unknown, so none may go.
    StaleData,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    pub limit: Option<Limit>,
    /// One sentence with its numbers, when the count changes.
    pub why: Option<String>,
}

/// `current` includes replicas that are starting. Demand never depends on it, so a shortfall is not counted twice.
pub fn decide(mut history: History, demand: &Demand, policy: &Policy, current: u32) -> (History, Decision) {
    let (latest, need) = (demand.latest(), demand.need());
    let bounded = |replicas: u32| replicas.min(policy.max_replicas).max(policy.min_replicas);
    let wanted = (need.replicas() - NOISE).ceil() as u32;
    let delay = policy
        .scale_down_delay
        .unwrap_or_else(|| latest.startup.unwrap_or_default().clamp(DEFAULT_DELAY.0, DEFAULT_DELAY.1));

    history.floors.set(latest.at, bounded((need.replicas() / MAX_SHARE_AFTER_SHRINKING).ceil() as u32));
    history.complete_since = latest.complete.then(|| history.complete_since.unwrap_or(latest.at));
    let may_shrink = history.complete_since.is_some_and(|since| latest.at > since + delay);
    let floor = if may_shrink { history.floors.within(latest.at, delay).min(current) } else { current };

    let replicas = bounded(wanted.max(floor));
    let why = (replicas != current).then(|| {
        if replicas == bounded(current) && !(policy.min_replicas..=policy.max_replicas).contains(&current) {
            format!("The count must be from {} to {}.", policy.min_replicas, policy.max_replicas)
        } else if replicas > current {
            format!("{}.", explain(&need, demand))
        } else {
            format!(
                "{}, and has fitted in {} for {} s.",
                explain(&need, demand),
                count(replicas, "replica"),
                delay.as_secs()
            )
        }
    });
    let limit =
        (wanted > policy.max_replicas).then_some(Limit::Maximum).or((!latest.complete).then_some(Limit::StaleData));
    (history, Decision { replicas, limit, why })
}

fn explain(need: &Need, demand: &Demand) -> String {
    let mut parts = vec![format!("{:.1} running at {:.0} tokens/s", need.running, need.tokens_per_second)];
    if need.queue_depth > 0 {
        parts.push(format!("{:.1} for a queue of {}", need.queued, need.queue_depth));
    }
    if need.refused > 0.0 {
        parts.push(format!("{:.1} for {:.1} refusals/s", need.refused, need.refusals_per_second));
    }
    let capacity = demand.capacity().map(|capacity| format!(" of {capacity:.0} tokens/s")).unwrap_or_default();
    format!("The load is {:.1} replicas{capacity} ({})", need.replicas(), parts.join(", "))
}
