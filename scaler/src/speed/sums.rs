//! Sums of measurements that fade, and that no single addition can bend.

/// An addition may weigh as much as this many usual measurements, or this share of all before it if that is more.
const USUAL_MEASUREMENTS: f64 = 8.0;
const SHARE_OF_ALL: f64 = 0.1;
/// An addition that is scaled to less than this is an outlier. Each recent one doubles what the next may weigh.
const OUTLIER_SHARE: f64 = 0.1;
const OUTLIERS_KEPT: f64 = 0.98;

/// `N` sums over the same measurements, none of them negative.
///
/// An addition that is too large in any sum is scaled down in all of them. So an outlier moves nothing far, and a
/// lasting change takes over within about twenty additions.
#[derive(Clone, Copy, Debug)]
pub struct Sums<const N: usize> {
    sums: [f64; N],
    /// How many measurements are remembered.
    count: f64,
    additions: u8,
    recent_outliers: f64,
}

impl<const N: usize> Default for Sums<N> {
    fn default() -> Self {
        Self { sums: [0.0; N], count: 0.0, additions: 0, recent_outliers: 0.0 }
    }
}

impl<const N: usize> Sums<N> {
    /// Adds the sums of `count` measurements. Older ones fade by a factor of e over each `memory` of them.
    pub fn add(&mut self, sums: [f64; N], count: f64, memory: f64) {
        let mut new = Self { sums, count, ..Self::default() };
        if self.additions == 1 {
            // The first addition had nothing to be measured against.
            self.scale(new.share_allowed_to(self));
        }
        if self.additions > 0 {
            let share = self.share_allowed_to(&new);
            self.recent_outliers = self.recent_outliers * OUTLIERS_KEPT + f64::from(share < OUTLIER_SHARE);
            new.scale(share);
        }
        self.scale((-new.count / memory).exp());
        self.sums = std::array::from_fn(|index| self.sums[index] + new.sums[index]);
        self.count += new.count;
        self.additions = self.additions.saturating_add(1);
    }

    pub fn get(&self) -> [f64; N] {
        self.sums
    }

    pub fn means(&self) -> [f64; N] {
        self.sums.map(|sum| if self.count > 0.0 { sum / self.count } else { 0.0 })
    }

    fn share_allowed_to(&self, other: &Self) -> f64 {
        let growth = SHARE_OF_ALL.max(USUAL_MEASUREMENTS / self.count) * self.recent_outliers.exp2();
        let pairs = self.sums.into_iter().zip(other.sums).chain([(self.count, other.count)]);
        // A sum that is still empty has nothing to bend.
        pairs.filter(|&(own, _)| own > 0.0).map(|(own, others)| own * growth / others).fold(1.0, f64::min)
    }

    fn scale(&mut self, factor: f64) {
        self.sums = self.sums.map(|sum| sum * factor);
        self.count *= factor;
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
        let mut sums = Sums::default();
        for value in values {
            sums.add([value], 1.0, 1000.0);
        }
        sums.means()[0]
    }

    #[test]
    fn an_outlier_moves_the_mean_little_wherever_it_comes() {
        for position in [0, 1, 2, 50, 99] {
            let bent = mean((0..100).map(|index| if index == position { 1e12 } else { 10.0 }));
            assert!((10.0..11.1).contains(&bent), "{position}: {bent}");
        }
    }

    #[test]
    fn usual_values_count_whole_and_a_lasting_change_takes_over() {
        assert!((mean([1.0, 5.0, 0.0, 6.0]) - 3.0).abs() < 0.01);
        let changed = mean(repeat_n(1.0, 100).chain(repeat_n(1000.0, 400)));
        assert!(changed > 750.0, "{changed}");
    }

    #[test]
    fn a_sum_that_has_faded_to_almost_nothing_comes_back_soon() {
        let returning = [100.0, 0.0].into_iter().cycle().take(60);
        let mean = mean([100.0].into_iter().chain(repeat_n(0.0, 50_000)).chain(returning));
        assert!(mean > 1.0, "{mean}");
    }
}
