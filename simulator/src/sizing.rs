//! Finds how many GPUs a fleet needs.

use std::collections::BTreeMap;

use crate::engine::mean_work;
use crate::pool::{Sharing, run_pool};
use crate::setting::Setting;
use crate::trace::Arrival;

/// The share of requests that were on time, for each size of pool that was tried.
#[derive(Clone, Debug)]
pub struct Sizing {
    pub sharing: Sharing,
    pub points: BTreeMap<u32, f64>,
    /// The fewest GPUs that keep the target. `None` if not even all that are wished for do.
    pub fewest: Option<u32>,
}

impl Sizing {
    /// Bisects between the fleet's mean work and the most GPUs that it ever wishes for.
    pub fn of(traces: &[&[Arrival]], setting: &Setting, sharing: Sharing) -> Self {
        let plenty = run_pool(traces, setting, u32::MAX, sharing);
        let mut enough = plenty.peak_gpus.max(1);
        let mut points = BTreeMap::from([(enough, plenty.attainment())]);
        let mut keeps_target = |gpus: u32| {
            let attainment =
                points.entry(gpus).or_insert_with(|| run_pool(traces, setting, gpus, sharing).attainment());
            *attainment >= setting.target.attainment
        };
        let is_possible = keeps_target(enough);
        let mut all = traces.concat();
        all.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        let mut too_few = ((mean_work(&all, &setting.engine) * setting.target.attainment) as u32).min(enough - 1);
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            // If none keeps it, the search goes down all the same, so that the plot shows where it gets worse.
            if keeps_target(middle) || !is_possible {
                enough = middle;
            } else {
                too_few = middle;
            }
        }
        Self { sharing, points, fewest: is_possible.then_some(enough) }
    }

    pub fn fewest_or_most(&self) -> u32 {
        self.fewest.or(self.points.keys().next_back().copied()).unwrap_or(1)
    }
}
