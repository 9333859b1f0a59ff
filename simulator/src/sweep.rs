//! Finds the one setting at which a policy meets the target most cheaply, as a user with hindsight would.

use crate::contender::{Contender, Routing};
use crate::outcome::Outcome;
use crate::peers::Peer;
use crate::run::run_unless;
use crate::setting::Setting;
use crate::trace::Arrival;

/// A policy whose one setting is left open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sweep {
    Headroom,
    Static,
    Peer { peer: Peer, slowness: f64, routing: Routing },
}

impl Sweep {
    pub fn of_peer(peer: Peer) -> Self {
        Self::Peer { peer, slowness: 1.0, routing: Routing::FewestInFlight }
    }

    /// The settings to try, from the fewest replicas to the most.
    pub fn candidates(self, setting: &Setting) -> Vec<Contender> {
        match self {
            Self::Headroom => {
                (0..=60).map(|steps| Contender::Weir { headroom: Some(f64::from(steps) / 20.0) }).collect()
            }
            Self::Static => (setting.min_replicas.max(1)..=setting.max_replicas)
                .map(|replicas| Contender::Static { replicas })
                .collect(),
            // In steps of 5%, from twice the slots to a quarter of a request.
            Self::Peer { peer, slowness, routing } => {
                std::iter::successors(Some(f64::from(setting.engine.slots) * 2.0), |target| Some(target / 1.05))
                    .take_while(|&target| target >= 0.25)
                    .map(|target| Contender::Peer { peer, target, slowness, routing })
                    .collect()
            }
        }
    }
}

/// The candidate that a sweep has chosen, and how it did.
#[derive(Clone, Debug)]
pub struct Tuned {
    pub contender: Contender,
    pub outcome: Outcome,
}

/// The cheapest candidate that meets the target. `None` if none does with fewer mean replicas than `most_replicas`.
///
/// Attainment does not rise steadily with the replicas, so only a `thorough` sweep, which tries them all, is sure of
/// the cheapest. Any other bisects.
pub fn sweep(
    trace: &[Arrival],
    setting: &Setting,
    candidates: &[Contender],
    most_replicas: f64,
    thorough: bool,
) -> Option<Tuned> {
    let mut best: Option<Tuned> = None;
    // Returns whether the candidate is known to have too few replicas.
    let mut is_short = |contender: &Contender| {
        let cost_to_beat = best.as_ref().map_or(most_replicas, |best| best.outcome.mean_replicas);
        let is_late = |attainment| attainment < setting.target.attainment;
        let mut was_late = false;
        let outcome = run_unless(trace, setting, *contender, |cost, attainment| {
            was_late = is_late(attainment);
            was_late || cost >= cost_to_beat
        });
        match outcome {
            Some(outcome) if is_late(outcome.attainment) => true,
            Some(outcome) => {
                best = Some(Tuned { contender: *contender, outcome });
                false
            }
            None => was_late,
        }
    };
    let boundary = candidates.partition_point(&mut is_short);
    if thorough {
        let (fewer, more) = candidates.split_at(boundary);
        // Beyond a third more replicas, none has been the cheapest.
        for contender in fewer.iter().chain(more.iter().take(7)) {
            is_short(contender);
        }
    }
    best
}
