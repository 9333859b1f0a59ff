//! Whether a service's replicas keep up, by one standard for all services. A pool compares them by it.

use std::time::Duration;

use weir_protocol::peak::RecentPeak;

use super::demand::REQUESTS_SPAN;
use super::need::Situation;
use crate::speed::pressure::Activity;

/// Clients that wait for each answer send no more than is served, so their overload shows only as a queue that stays.
/// It counts once so long a queue has stood so long, behind replicas that the arriving work keeps so full. With less, the
/// queue that a burst leaves would take replicas that save more requests elsewhere.
const QUEUED_PER_SLOT: f64 = 2.0;
/// For each replica. Long requests are that much work before they are so many.
const QUEUED_SECONDS: f64 = 60.0;
const BEHIND_FOR: Duration = Duration::from_secs(20);
const FULL_FOR: Duration = Duration::from_secs(60);
const FULL: f64 = 0.85;
/// An overload is remembered for this long, and for a cold start more.
const OVERLOAD_LASTS: Duration = Duration::from_secs(30);
const IDLE_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, Default)]
pub struct Strain {
    /// One more than the replicas that a queue has stood behind.
    overloaded_below: RecentPeak,
    behind_since: Option<Duration>,
    last_request: Option<Duration>,
    /// Flex requests have come since then.
    has_had_flex: bool,
}

impl Strain {
    pub fn observe(&mut self, situation: &Situation<'_>) {
        let Situation { latest, demand, .. } = *situation;
        let serving = f64::from(latest.serving);
        let standing = f64::from(demand.least_queued(REQUESTS_SPAN));
        let queued_seconds = standing * situation.costs.map_or(0.0, |costs| costs.seconds_per_request());
        let is_behind = standing >= (serving * latest.slots() * QUEUED_PER_SLOT).max(1.0)
            || queued_seconds > serving * QUEUED_SECONDS;
        self.behind_since = self.behind_since.or(Some(latest.at)).filter(|_| is_behind);
        let is_full = demand.level_over(FULL_FOR) >= serving * FULL;
        let is_overloaded = is_full && self.behind_since.is_some_and(|since| latest.at >= since + BEHIND_FOR);
        self.overloaded_below.set(latest.at, if is_overloaded { latest.serving.saturating_add(1) } else { 0 });
        self.overloaded_below.forget(latest.at, lasts(situation.cold_start));
        if latest.has_requests() {
            self.last_request = Some(latest.at);
        }
        self.has_had_flex = !latest.has_requests() && (self.has_had_flex || latest.is_active());
    }

    pub fn overloaded_below(&self, now: Duration, cold_start: Duration) -> u32 {
        self.overloaded_below.within(now, lasts(cold_start))
    }

    /// With no request at all, a service that `could_sleep` would wish for no replica.
    pub fn activity(&self, now: Duration, could_sleep: bool) -> Activity {
        match self.last_request {
            Some(last) if now < last + IDLE_AFTER => Activity::Requests,
            _ if could_sleep && self.has_had_flex => Activity::OnlyFlex,
            _ => Activity::Idle,
        }
    }
}

fn lasts(cold_start: Duration) -> Duration {
    OVERLOAD_LASTS + cold_start
}
