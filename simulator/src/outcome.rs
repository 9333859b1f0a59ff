//! What a run measures.

use weir_scaler::Learned;

/// The cost and the latency of one run.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The cost. Each replica is billed from its creation to its exit.
    pub mean_replicas: f64,
    /// The work of the requests that ended while the run was scored, in replicas.
    pub mean_work: f64,
    pub flex_requests: u64,
    /// The scored requests whose tokens came more slowly than a target for that allows.
    pub slow_answers: usize,
    /// The share of the scored requests that were on time.
    pub attainment: f64,
    /// For each request of the trace, the seconds to its first token. Infinite if it was refused.
    pub first_token_seconds: Vec<f64>,
    /// The first request that is scored.
    pub first_scored: usize,
    /// The count that was asked for in each second.
    pub counts: Vec<u32>,
    pub learned: Option<Learned>,
}

impl Outcome {
    pub fn scored(&self) -> usize {
        self.first_token_seconds.len() - self.first_scored
    }

    /// The share of the scored requests whose tokens came fast enough.
    pub fn token_attainment(&self) -> f64 {
        1.0 - self.slow_answers as f64 / self.scored().max(1) as f64
    }

    /// The work that was done, over the replicas' time. Some of that work began before the scored span.
    pub fn busy(&self) -> f64 {
        (self.mean_work / self.mean_replicas.max(1e-9)).min(1.0)
    }

    /// Percentiles of the scored requests' times to the first token. Each share is from 0 to 1.
    pub fn percentiles<const N: usize>(&self, shares: [f64; N]) -> [f64; N] {
        let mut times = self.first_token_seconds[self.first_scored..].to_vec();
        times.sort_unstable_by(f64::total_cmp);
        shares.map(|share| {
            times.get((times.len().saturating_sub(1) as f64 * share).round() as usize).copied().unwrap_or(0.0)
        })
    }
}
