//! What a replica did in stretches of time, as sums that add up across replicas and reports. The operator fits the
//! replica's rates to them.

use serde::{Deserialize, Serialize};

/// What the whole replica did while one request waited for its first token, or for its last.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub prompt_bytes: f64,
    /// A step gives each running request one token.
    pub steps: f64,
    pub tokens: f64,
    pub seconds: f64,
}

/// The normal equations of a least-squares fit of the seconds to the other three figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence(pub [[f64; 4]; 3]);

impl Evidence {
    pub fn of(stretch: Stretch) -> Self {
        let figures = [stretch.prompt_bytes, stretch.steps, stretch.tokens, stretch.seconds];
        // So that a long answer does not outweigh many short ones.
        let weight = 1.0 / stretch.steps.max(1.0);
        Self(std::array::from_fn(|row| figures.map(|figure| weight * figures[row] * figure)))
    }

    #[must_use]
    pub fn combine(self, other: Self, operation: impl Fn(f64, f64) -> f64) -> Self {
        Self(std::array::from_fn(|row| {
            std::array::from_fn(|column| operation(self.0[row][column], other.0[row][column]))
        }))
    }

    /// Row by row.
    pub fn from_sums(sums: [f64; 12]) -> Self {
        Self(std::array::from_fn(|row| std::array::from_fn(|column| sums[row * 4 + column])))
    }

    pub fn sums(&self) -> [f64; 12] {
        std::array::from_fn(|index| self.0[index / 4][index % 4])
    }

    pub fn is_possible(&self) -> bool {
        self.0.as_flattened().iter().all(|sum| (0.0..1e40).contains(sum))
    }
}
