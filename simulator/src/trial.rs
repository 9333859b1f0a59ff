//! A rollout's trial on random failures, judged each second as the operator does.

use std::time::Duration;

use weir_scaler::judge::{LONGEST_TRIAL, Sample};

/// One new pod beside some old ones.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub requests_per_second: f64,
    /// Each gets as many requests as the new one.
    pub old_pods: u32,
    /// The share of requests that each revision fails.
    pub new_failures: f64,
    pub old_failures: f64,
    /// The chance that a pod of either revision fails a whole second's requests.
    pub bursts: f64,
    /// It goes on for the whole ten minutes, as a canary does by default.
    pub is_canary: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct TrialEnd {
    pub is_rolled_back: bool,
    /// Those that the new revision got.
    pub requests: u32,
    pub seconds: u64,
}

impl Trial {
    /// An equally good revision, under traffic and failures that the seed picks.
    pub fn of_equals(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let failures = [0.0, 0.001, 0.01, 0.05, 0.2, 0.5][random.usize(..6)];
        Self {
            requests_per_second: 0.5 * 400_f64.powf(random.f64()),
            old_pods: random.u32(1..10),
            new_failures: failures,
            old_failures: failures,
            bursts: [0.0, 0.001][random.usize(..2)],
            is_canary: true,
        }
    }

    pub fn run(&self, seed: u64) -> TrialEnd {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut new, mut old) = (Sample::default(), Sample::default());
        let mut end = TrialEnd { is_rolled_back: false, requests: 0, seconds: 0 };
        while end.seconds < LONGEST_TRIAL.as_secs() {
            let of_new = self.second_of_a_pod(self.new_failures, &mut random);
            new.add(of_new.good, of_new.bad, 1);
            let of_old: Vec<_> =
                (0..self.old_pods).map(|_| self.second_of_a_pod(self.old_failures, &mut random)).collect();
            old.add(of_old.iter().map(|it| it.good).sum(), of_old.iter().map(|it| it.bad).sum(), self.old_pods);
            end.requests += of_new.total() as u32;
            end.seconds += 1;
            end.is_rolled_back = new.is_clearly_worse_than(old);
            if end.is_rolled_back || (!self.is_canary && new.has_passed(old, Duration::from_secs(end.seconds), false)) {
                break;
            }
        }
        end
    }

    /// Arrivals are a Poisson process.
    fn second_of_a_pod(&self, failures: f64, random: &mut fastrand::Rng) -> Sample {
        let rate = self.requests_per_second / f64::from(self.old_pods + 1);
        let failures = if random.f64() < self.bursts { 1.0 } else { failures };
        let (mut sample, mut time) = (Sample::default(), 0.0);
        loop {
            time -= (1.0 - random.f64()).ln() / rate;
            if time >= 1.0 {
                return sample;
            }
            *(if random.f64() < failures { &mut sample.bad } else { &mut sample.good }) += 1.0;
        }
    }
}
