//! Finds the lag at which a series repeats itself.

use std::ops::RangeInclusive;

/// A lag is judged on its last two repeats. It needs this share of one, so that the third rise is met in time.
const LEAST_OVERLAP: f64 = 0.7;
/// Fewer steps than this match by chance.
const FEWEST_STEPS: usize = 45;
/// A series repeats if it differs from itself this much less at the lag than at half of the lag, and than by chance.
const MOST_MISMATCH: f32 = 0.3;
/// A longer lag must match this much better than a shorter one, as a week does if weekends differ.
const BETTER_BY: f32 = 0.6;
/// In replicas. A smaller standard deviation is not worth a rhythm.
const LEAST_SWING: f32 = 0.2;

/// `work` is oldest first, with NaN for a step that is not known.
pub fn find(work: &[f32], lags: RangeInclusive<usize>) -> Option<usize> {
    // A period is seldom a whole number of steps, so a short burst may fall one step off.
    let widened: Vec<f32> = work.windows(2).map(|pair| pair[0].max(pair[1])).collect();
    let mut best: Option<(usize, f32)> = None;
    for lag in lags {
        let Some(mismatch) = mismatch_over(&widened, lag, lag).filter(|&it| it < MOST_MISMATCH) else { continue };
        let is_better = best.is_none_or(|(shorter, known)| {
            if lag < shorter * 3 / 2 {
                return mismatch < known;
            }
            // Over the same steps, or two weekdays in a row would hide the weekend.
            mismatch_over(&widened, shorter, lag).is_none_or(|known| mismatch < known * BETTER_BY - 0.01)
        });
        if is_better {
            best = Some((lag, mismatch));
        }
    }
    best.map(|(lag, _)| lag)
}

/// From 0, for a series that repeats exactly. `None` if it is too short or too flat to tell. It looks at the steps
/// that the `longest` lag is judged on.
fn mismatch_over(work: &[f32], lag: usize, longest: usize) -> Option<f32> {
    let steps = work.len().checked_sub(longest)?.min((2 * longest).max(2 * FEWEST_STEPS));
    let ending_ago = |ago: usize| &work[work.len() - ago - steps..work.len() - ago];
    let recent = ending_ago(0);
    let at_lag =
        mean_square(recent, ending_ago(lag).iter().copied(), FEWEST_STEPS.max((lag as f64 * LEAST_OVERLAP) as usize))?;
    let at_half = mean_square(recent, ending_ago(lag / 2).iter().copied(), 1)?;
    if at_lag >= at_half * MOST_MISMATCH {
        return None;
    }
    let known = || recent.iter().filter(|work| !work.is_nan());
    let mean = known().sum::<f32>() / known().count() as f32;
    let variance = mean_square(recent, std::iter::repeat(mean), 1)?;
    (variance >= LEAST_SWING * LEAST_SWING).then(|| at_lag / at_half.min(2.0 * variance))
}

/// Of the differences between the steps that are known in both, if there are `fewest` of those.
fn mean_square(one: &[f32], other: impl Iterator<Item = f32>, fewest: usize) -> Option<f32> {
    if one.len() < fewest {
        return None;
    }
    let differences = one.iter().zip(other).map(|(one, other)| one - other).filter(|difference| !difference.is_nan());
    let (sum, count) =
        differences.fold((0.0, 0), |(sum, count), difference| (sum + difference * difference, count + 1));
    (count >= fewest).then(|| sum / count as f32)
}
