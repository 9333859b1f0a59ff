//! Turns the needs of each moment into counts that do not flap: how many replicas to have at least, and how many to
//! keep at most.

use std::time::Duration;

use weir_protocol::peak::RecentPeak;

use super::need::Situation;

const SHORTEST_DELAY: Duration = Duration::from_secs(30);
const DELAY_SECONDS_PER_BURSTINESS: f64 = 100.0;
const MOST_BURSTINESS: f64 = 3.0;
/// A replica goes only if this share of one would still be spare.
const SPARE_AFTER_SHRINKING: f64 = 0.1;
/// An HPA reads the count every 15 s, and must not miss a rise.
const RISE_LASTS: Duration = Duration::from_secs(20);
/// Work below this share of a replica adds none.
const NOISE: f64 = 0.05;
/// No learned delay is longer.
const LONGEST_DELAY: Duration = Duration::from_mins(30);

/// The recent peaks of a number of replicas, to a hundredth.
#[derive(Clone, Debug, Default)]
struct Peaks(RecentPeak);

impl Peaks {
    fn set(&mut self, now: Duration, replicas: f64) {
        self.0.set(now, (replicas * 100.0).round() as u32);
    }

    fn within(&self, now: Duration, window: Duration) -> f64 {
        f64::from(self.0.within(now, window)) / 100.0
    }
}

/// The time of the previous decision, and the count that it found.
#[derive(Clone, Copy, Debug)]
pub struct Previous {
    pub at: Duration,
    pub replicas: u32,
}

/// The replicas that one moment needs.
pub struct Needs {
    pub planned: f64,
    pub urgent: f64,
    pub foretold: f64,
    /// The headroom behind `planned`, in standard deviations of the work.
    pub headroom: f64,
}

pub struct Counts {
    /// The replicas to have at least.
    pub wanted: u32,
    /// How many of the current replicas to keep.
    pub kept: u32,
    /// For this long, no need has been above `kept`.
    pub calm_for: Duration,
}

/// The recent needs and counts of one service.
#[derive(Clone, Debug, Default)]
pub struct Stabilizer {
    planned: Peaks,
    urgent: Peaks,
    foretold: f64,
    /// The present replicas that the planned need has called for, or that came back after a fall. They go less readily.
    proven: u32,
    /// The replicas that served before the last fall that took one of them, and at the last observation.
    fell_from: u32,
    serving: u32,
    /// The most replicas that the traffic's bursts could have used.
    usable: Peaks,
    in_flight: Peaks,
    /// The work of the last seconds.
    burst: Peaks,
    /// The counts that were risen to, whether by this operator replica, another, or an HPA.
    risen: RecentPeak,
    /// Since when the load has been known without a break.
    known_since: Option<Duration>,
}

impl Stabilizer {
    pub fn record(&mut self, situation: &Situation<'_>, needs: Needs, previous: Previous, current: u32) {
        let latest = situation.latest;
        let now = latest.at;
        if !latest.is_load_known() {
            self.known_since = None;
        } else if self.known_since.is_none() {
            self.known_since = Some(previous.at);
        }
        let burst = situation.demand.burst();
        self.planned.set(now, needs.planned);
        self.urgent.set(now, needs.urgent);
        self.foretold = needs.foretold;
        if current < previous.replicas.min(self.serving) {
            self.fell_from = self.serving;
        }
        self.serving = latest.serving;
        let regained = if current > previous.replicas { current.min(self.fell_from) } else { 0 };
        self.proven = self.proven.min(current).max(regained).max((needs.planned - NOISE).ceil() as u32);
        // Enough for the largest recent burst is enough, unless the target has called for more than usual.
        self.usable.set(now, burst * needs.headroom.max(1.0));
        self.burst.set(now, burst);
        // A request can use only one replica.
        self.in_flight.set(now, f64::from(latest.running) + f64::from(latest.queued) + latest.flow.arrived as f64);
        self.risen.set(now, if current > previous.replicas { current } else { 0 });
    }

    /// The highest count that was risen to within `window`, or zero.
    pub fn risen_within(&self, now: Duration, window: Duration) -> u32 {
        self.risen.within(now, window)
    }

    /// Drops the peaks that no count can depend on, so that a service that was once busy is small again.
    pub fn forget(&mut self, now: Duration, fixed_delay: Option<Duration>) {
        let longest = fixed_delay.unwrap_or_default().max(LONGEST_DELAY);
        for peaks in [&mut self.planned, &mut self.urgent, &mut self.usable, &mut self.in_flight] {
            peaks.0.forget(now, longest);
        }
        self.risen.forget(now, longest);
        self.burst.0.forget(now, RISE_LASTS);
    }

    /// The counts for the moment that was last recorded. `fixed_delay` is the service's own scale-down delay.
    pub fn counts(&self, situation: &Situation<'_>, fixed_delay: Option<Duration>, current: u32) -> Counts {
        let Situation { latest, demand, cold_start, .. } = *situation;
        let now = latest.at;
        // Burstier traffic is likelier to come back, and a slow start makes that dearer.
        let burstiness = demand.burstiness().min(MOST_BURSTINESS);
        let for_bursts = Duration::from_secs_f64(DELAY_SECONDS_PER_BURSTINESS * burstiness);
        let delay = fixed_delay.unwrap_or((cold_start / 2 + for_bursts).max(SHORTEST_DELAY));
        // An overrun may not come again, so it counts only until its replicas have started.
        let urgent_delay = fixed_delay.unwrap_or(cold_start.max(SHORTEST_DELAY));
        let peak_need = |planned_window: Duration, urgent_window: Duration| {
            let planned = self.planned.within(now, planned_window).min(self.usable.within(now, delay));
            planned.max(self.urgent.within(now, urgent_window)).min(self.in_flight.within(now, delay))
        };
        let rise_window = RISE_LASTS.min(delay);
        let wanted = (peak_need(rise_window, rise_window).max(self.foretold) - NOISE).ceil() as u32;
        if self.known_since.is_none_or(|since| now <= since + delay) {
            return Counts { wanted, kept: current, calm_for: rise_window };
        }

        let recently_needed = replicas_for(peak_need(delay, urgent_delay)).max(self.risen.within(now, urgent_delay));
        // Replicas that were asked for by a surge that has passed are not waited for.
        let present_work = peak_need(delay, rise_window).max(self.burst.within(now, rise_window));
        let still_useful = replicas_for(present_work).max(latest.serving);
        // Long unstreamed answers show no work until they end.
        let occupied = (f64::from(latest.running) / latest.slots()).ceil() as u32;
        let mut kept = recently_needed.min(still_useful).max(occupied).min(current);
        if fixed_delay.is_none() && kept < current.min(self.proven) {
            let planned = self.planned.within(now, delay).min(self.usable.within(now, delay));
            kept += u32::from(replicas_for(planned + demand.wander()) > kept);
        }
        let calm_for = if still_useful < recently_needed { rise_window } else { delay.min(urgent_delay) };
        Counts { wanted, kept, calm_for }
    }
}

/// The fewest replicas that do `work` with a little to spare.
fn replicas_for(work: f64) -> u32 {
    (work + SPARE_AFTER_SHRINKING).ceil() as u32
}
