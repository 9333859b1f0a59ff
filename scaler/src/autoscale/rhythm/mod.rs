//! Learns whether the work repeats itself, every few minutes or every week, and says what is about to come.

mod period;
mod series;

use std::ops::RangeInclusive;
use std::time::Duration;

use series::Series;
pub use series::WorkRecord;

/// How finely the work is remembered, and which periods are looked for in it.
struct Scale {
    step_seconds: u32,
    /// A step holds the peak of the mean work over this span.
    smoothing: Duration,
    most_steps: usize,
    lags: RangeInclusive<usize>,
}

const SCALES: [Scale; 3] = [
    // Two to forty minutes.
    Scale { step_seconds: 10, smoothing: Duration::from_secs(10), most_steps: 720, lags: 12..=240 },
    // Up to eight hours.
    Scale { step_seconds: 120, smoothing: Duration::from_secs(20), most_steps: 720, lags: 16..=240 },
    // Up to a week.
    Scale { step_seconds: 900, smoothing: Duration::from_secs(60), most_steps: 1440, lags: 32..=672 },
];
const STEPS_BETWEEN_SEARCHES: u64 = 3;
/// In replicas. Less work than this has no rhythm worth knowing.
const LEAST_PEAK: f64 = 0.5;

#[derive(Clone, Debug, Default)]
struct Track {
    series: Series,
    /// In steps.
    period: Option<usize>,
    steps_until_search: u64,
}

/// The work that a rhythm foretells, in replicas.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    pub work: f64,
    pub period: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Rhythm([Track; 3]);

impl Rhythm {
    /// Records of any other step are ignored.
    pub fn restore(records: &[WorkRecord]) -> Self {
        Self(SCALES.each_ref().map(|scale| {
            let record = records.iter().find(|record| record.step_seconds == scale.step_seconds);
            let series = record.map(|record| Series::restore(record, scale.most_steps));
            Track { series: series.unwrap_or_default(), ..Track::default() }
        }))
    }

    /// What is worth keeping: the scales that have a rhythm, and the coarsest, which takes weeks to learn again.
    pub fn records(&self) -> Vec<WorkRecord> {
        let is_coarsest = |scale: &Scale| scale.step_seconds == SCALES[2].step_seconds;
        self.tracks()
            .filter(|(scale, track)| {
                track.period.is_some() || (is_coarsest(scale) && track.series.highest() >= LEAST_PEAK)
            })
            .map(|(scale, track)| track.series.record(scale.step_seconds))
            .collect()
    }

    /// `clock` is in seconds since 1970. `work_over` gives the mean work of the last while, if that is known.
    pub fn observe(&mut self, clock: u64, work_over: impl Fn(Duration) -> Option<f64>) {
        for (scale, track) in SCALES.iter().zip(&mut self.0) {
            let step = clock / u64::from(scale.step_seconds);
            let ended = track.series.add(step, work_over(scale.smoothing), scale.most_steps);
            track.steps_until_search = track.steps_until_search.saturating_sub(ended);
            if track.steps_until_search == 0 {
                track.steps_until_search = STEPS_BETWEEN_SEARCHES;
                let is_worth_it = track.series.highest() >= LEAST_PEAK;
                track.period = is_worth_it.then(|| period::find(&track.series.all(), scale.lags.clone())).flatten();
            }
        }
    }

    /// The longest period that is known.
    pub fn period(&self) -> Option<Duration> {
        self.tracks().filter_map(|(scale, track)| Some(scale.duration_of(track.period?))).max()
    }

    /// The most work that any rhythm foretells from now until `ahead` has passed.
    pub fn forecast(&self, clock: u64, ahead: Duration) -> Option<Forecast> {
        let of_track = |(scale, track): (&Scale, &Track)| {
            let period = track.period?;
            let step_seconds = u64::from(scale.step_seconds);
            let steps = ((clock % step_seconds + ahead.as_secs()) / step_seconds) as usize;
            let work = (0..=steps.min(period - 1)).filter_map(|step| track.usual(period, step)).reduce(f64::max)?;
            Some(Forecast { work, period: scale.duration_of(period) })
        };
        self.tracks().filter_map(of_track).max_by(|one, other| one.work.total_cmp(&other.work))
    }

    fn tracks(&self) -> impl Iterator<Item = (&Scale, &Track)> {
        const ALL: &[Scale; 3] = &SCALES;
        ALL.iter().zip(&self.0)
    }
}

impl Scale {
    fn duration_of(&self, steps: usize) -> Duration {
        Duration::from_secs(u64::from(self.step_seconds) * steps as u64)
    }
}

impl Track {
    /// The median of the last three periods, at so many steps from now. One odd period is not repeated.
    fn usual(&self, period: usize, steps_ahead: usize) -> Option<f64> {
        let [one, two, three] = [1, 2, 3].map(|periods| self.series.ago(periods * period - steps_ahead));
        let mut known = [one, two, three].into_iter().flatten();
        match (known.next()?, known.next(), known.next()) {
            (one, Some(two), Some(three)) => Some(three.clamp(one.min(two), one.max(two))),
            (one, Some(two), None) => Some(one.midpoint(two)),
            (only, ..) => Some(only),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3600;
    const DAY: u64 = 24 * HOUR;
    const WEEK: u64 = 7 * DAY;
    const START: u64 = 3000 * WEEK;

    /// Observes once a `step`, with a tenth of noise. `work` takes the seconds since the start.
    fn learned(seconds: u64, step: usize, mut work: impl FnMut(u64) -> f64) -> Rhythm {
        let (mut rhythm, mut dice) = (Rhythm::default(), fastrand::Rng::with_seed(1));
        for second in (0..=seconds).step_by(step) {
            let work = work(second) * (0.9 + dice.f64() / 5.0);
            rhythm.observe(START + second, |_| Some(work));
        }
        rhythm
    }

    fn is_high_within(rhythm: &Rhythm, now: u64, ahead: u64) -> bool {
        rhythm.forecast(START + now, Duration::from_secs(ahead)).unwrap().work > 5.0
    }

    #[test]
    fn the_fourth_rise_is_foretold_at_any_period_from_minutes_to_a_day_and_after_a_restart() {
        for (period, step) in [(300, 10), (1380, 10), (2 * HOUR, 120), (DAY, 900)] {
            let now = 3 * period + period / 4;
            let rhythm = learned(now, step, |second| if second % period < period * 2 / 3 { 1.0 } else { 8.0 });
            let mut restored = Rhythm::restore(&rhythm.records());
            restored.observe(START + now, |_| None);
            for rhythm in [rhythm, restored] {
                assert_eq!(rhythm.period(), Some(Duration::from_secs(period)));
                assert_eq!([period / 4, period / 2].map(|ahead| is_high_within(&rhythm, now, ahead)), [false, true]);
            }
        }
    }

    #[test]
    fn a_week_has_no_morning_rise_on_saturday_and_has_one_on_monday() {
        let office = |second: u64| {
            let is_open = second % WEEK < 5 * DAY && (8 * HOUR..18 * HOUR).contains(&(second % DAY));
            if is_open { 8.0 } else { 1.0 }
        };
        for (day, rises) in [(19, false), (21, true)] {
            let now = day * DAY + 7 * HOUR;
            let rhythm = learned(now, 900, office);
            assert_eq!((rhythm.period().unwrap().as_secs(), is_high_within(&rhythm, now, 2 * HOUR)), (WEEK, rises));
        }
    }

    #[test]
    fn noise_a_step_a_ramp_and_a_rhythm_that_has_ended_foretell_nothing() {
        let mut dice = fastrand::Rng::with_seed(2);
        let shapes: [&mut dyn FnMut(u64) -> f64; 4] = [
            &mut |_| dice.f64() * 8.0,
            &mut |second| if second < HOUR { 1.0 } else { 8.0 },
            &mut |second| second as f64 / 1000.0,
            &mut |second| if second < HOUR && second % 600 < 300 { 8.0 } else { 1.0 },
        ];
        assert_eq!(shapes.map(|shape| learned(2 * HOUR, 10, shape).period()), [None; 4]);
    }
}
