//! A replica's speed, fitted to what it has been seen to do. It need never have been full.

use weir_protocol::evidence::{Evidence, Stretch};

/// Requests that are all alike cannot tell one cost from another. These small penalties then put the time on the
/// step, which is the hopeful choice: replicas are filled further, and so the truth comes out.
const PENALTIES: [f64; 3] = [1e-4, 1e-9, 1e-4];

/// What a replica spends its time on: reading prompts, and steps. A step takes longer for each token that it makes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub seconds_per_byte: f64,
    pub seconds_per_step: f64,
    pub seconds_per_token: f64,
}

impl Pace {
    /// The least-squares fit with no negative cost: the best of the fits that leave some costs at zero.
    pub fn fit(evidence: &Evidence) -> Option<Self> {
        let explained =
            |costs: &[f64; 3]| -> f64 { costs.iter().zip(evidence.0).map(|(cost, row)| cost * row[3]).sum() };
        let fits = (1..8).map(|used| solve(evidence, used));
        let possible =
            fits.filter(|costs| costs.iter().all(|cost| (0.0..1e6).contains(cost)) && explained(costs) > 0.0);
        let [seconds_per_byte, seconds_per_step, seconds_per_token] =
            possible.max_by(|one, other| explained(one).total_cmp(&explained(other)))?;
        Some(Self { seconds_per_byte, seconds_per_step, seconds_per_token })
    }

    pub fn expected_seconds(self, stretch: Stretch) -> f64 {
        let reading = stretch.prompt_bytes * self.seconds_per_byte;
        reading + stretch.steps * self.seconds_per_step + stretch.tokens * self.seconds_per_token
    }

    /// The share of a replica's time that one token takes when every slot is generating.
    pub fn seconds_per_token_when_full(self, slots: u32) -> f64 {
        self.seconds_per_step / f64::from(slots.max(1)) + self.seconds_per_token
    }
}

/// Gauss-Jordan elimination, for the costs whose bits are set in `used`.
fn solve(evidence: &Evidence, used: u8) -> [f64; 3] {
    let mut rows = evidence.0;
    for (index, row) in rows.iter_mut().enumerate() {
        if used & (1 << index) == 0 {
            *row = [0.0; 4];
            row[index] = 1.0;
        }
        row[index] *= 1.0 + PENALTIES[index];
    }
    for index in 0..3 {
        let pivot = rows[index].map(|value| value / rows[index][index]);
        rows = rows.map(|row| std::array::from_fn(|column| row[column] - row[index] * pivot[column]));
        rows[index] = pivot;
    }
    rows.map(|row| row[3])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(samples: &[[f64; 3]]) -> Option<Pace> {
        let all = samples.iter().map(|&[prompt_bytes, steps, tokens]| {
            let seconds = prompt_bytes * 1e-4 + steps * 0.025 + tokens * 0.001;
            Evidence::of(Stretch { prompt_bytes, steps, tokens, seconds })
        });
        Pace::fit(&all.fold(Evidence::default(), |sum, one| sum.combine(one, |sum, one| sum + one)))
    }

    #[test]
    fn varied_requests_give_all_three_costs() {
        let pace = fitted(&[[9e3, 1.0, 1.0], [0.0, 90.0, 90.0], [5e3, 200.0, 1800.0]]).unwrap();
        let errors = [pace.seconds_per_byte / 1e-4, pace.seconds_per_step / 0.025, pace.seconds_per_token / 0.001];
        assert!(errors.iter().all(|ratio| (0.99..1.01).contains(ratio)), "{pace:?}");
    }

    #[test]
    fn like_requests_put_the_time_on_the_step_and_none_give_nothing() {
        let pace = fitted(&[[100.0, 100.0, 100.0]; 5]).unwrap();
        assert!((pace.seconds_per_step - 0.0261).abs() < 1e-5, "{pace:?}");
        assert_eq!(fitted(&[]), None);
    }
}
