//! Turns the needs of each moment into counts: how many replicas to have at least, and how many to keep at most.

use std::time::Duration;

use weir_protocol::peak::RecentPeak;

use crate::need::Situation;

const SHORTEST_HOLD: Duration = Duration::from_secs(30);
const HOLD_SECONDS_PER_BURSTINESS: f64 = 100.0;
const MOST_BURSTINESS: f64 = 3.0;
/// A replica goes only if this share of one would still be spare, so that the count does not flap.
const SPARE_AFTER_SHRINKING: f64 = 0.1;
/// An HPA reads the count every 15 s, and must not miss a rise.
const RISE_LASTS: Duration = Duration::from_secs(20);
/// Work below this share of a replica adds none.
const NOISE: f64 = 0.05;
/// Each time that a fall is soon undone, the next fall by one must wait twice as long, up to this many doublings.
const MOST_REGRET: f64 = 5.0;
const SOON: Duration = Duration::from_secs(600);
/// One doubling is forgotten in this many seconds.
const REGRET_SECONDS: f64 = 1800.0;

/// The recent highs of a number of replicas, to a hundredth.
#[derive(Clone, Debug, Default)]
struct Highs(RecentPeak);

impl Highs {
    fn set(&mut self, now: Duration, replicas: f64) {
        self.0.set(now, (replicas * 100.0).round() as u32);
    }

    fn within(&self, now: Duration, window: Duration) -> f64 {
        f64::from(self.0.within(now, window)) / 100.0
    }
}

/// In replicas.
pub struct Asked {
    pub planned: f64,
    pub pressing: f64,
    /// The headroom behind `planned`.
    pub spreads: f64,
}

pub struct Counts {
    pub wanted: u32,
    /// Of the replicas that there are.
    pub kept: u32,
    /// For this long, no need has been above `kept`.
    pub calm_for: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Holds {
    planned: Highs,
    pressing: Highs,
    /// The most replicas that the traffic's bursts could have used.
    usable: Highs,
    in_flight: Highs,
    /// The counts that were risen to, whether by this operator replica, another, or an HPA.
    risen: RecentPeak,
    /// The work of the last seconds.
    lately: Highs,
    /// Since when no report has been missing.
    known_since: Option<Duration>,
    previous: Option<(Duration, u32)>,
    fell_at: Option<Duration>,
    regret: f64,
}

impl Holds {
    pub fn counts(&mut self, situation: &Situation<'_>, asked: Asked, delay: Option<Duration>, current: u32) -> Counts {
        self.record(situation, asked, current);
        let Situation { latest, demand, cold_start, .. } = *situation;
        let now = latest.at;
        // Burstier traffic is likelier to come back, and a slow start makes that dearer.
        let for_bursts =
            Duration::from_secs_f64(HOLD_SECONDS_PER_BURSTINESS * demand.burstiness().min(MOST_BURSTINESS));
        // An overrun may not come again, so it is held only until its replicas have started.
        let [hold, brief] =
            [cold_start / 2 + for_bursts, cold_start].map(|learned| delay.unwrap_or(learned.max(SHORTEST_HOLD)));
        let most_within = |for_planned: Duration, for_pressing: Duration| {
            let planned = self.planned.within(now, for_planned).min(self.usable.within(now, hold));
            planned.max(self.pressing.within(now, for_pressing)).min(self.in_flight.within(now, hold))
        };
        let rise = RISE_LASTS.min(hold);
        let wanted = (most_within(rise, rise) - NOISE).ceil() as u32;
        if self.known_since.is_none_or(|since| now <= since + hold) {
            return Counts { wanted, kept: current, calm_for: rise };
        }
        let fitting = |replicas: f64| (replicas + SPARE_AFTER_SHRINKING).ceil() as u32;
        let held = fitting(most_within(hold, brief)).max(self.risen.within(now, brief));
        // Replicas that were asked for by a surge that has passed are not waited for.
        let of_use = fitting(most_within(hold, rise).max(self.lately.within(now, rise))).max(latest.serving);
        // Long unstreamed answers show no work until they end.
        let occupied = (f64::from(latest.running) / latest.slots()).ceil() as u32;
        let kept = held.min(of_use).max(occupied).min(current);
        let wary = hold.max(SHORTEST_HOLD.mul_f64(self.regret.exp2()));
        let is_too_soon = delay.is_none()
            && kept + 1 == current
            && latest.is_active()
            && (self.risen.within(now, wary) >= current || fitting(self.planned.within(now, wary)) >= current)
            && wary > hold;
        Counts {
            wanted,
            kept: kept + u32::from(is_too_soon),
            calm_for: if of_use < held { rise } else { hold.min(brief) },
        }
    }

    fn record(&mut self, &Situation { latest, demand, .. }: &Situation<'_>, asked: Asked, current: u32) {
        let now = latest.at;
        let (then, before) = self.previous.replace((now, current)).unwrap_or((now, current));
        self.known_since = latest.is_known().then(|| self.known_since.unwrap_or(then));
        self.planned.set(now, asked.planned);
        self.pressing.set(now, asked.pressing);
        // Enough for the largest recent burst is enough, unless the target has called for more than usual.
        self.usable.set(now, demand.burst() * asked.spreads.max(1.0));
        self.lately.set(now, demand.burst());
        // A request can use only one replica.
        self.in_flight.set(now, f64::from(latest.running) + f64::from(latest.queued) + latest.flow.arrived as f64);
        self.risen.set(now, if current > before { current } else { 0 });

        let is_undone = current > before && self.fell_at.take().is_some_and(|fell| now < fell + SOON);
        let forgotten = now.saturating_sub(then).as_secs_f64() / REGRET_SECONDS;
        self.regret = (self.regret + f64::from(is_undone) - forgotten).clamp(0.0, MOST_REGRET);
        if current < before {
            self.fell_at = Some(now);
        }
    }
}
