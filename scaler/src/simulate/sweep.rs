//! Finds the one setting at which a policy meets the target most cheaply, as a user with hindsight would.

use super::run::run_unless;
use super::{Arrival, Contender, Outcome, Peer, Routing, Setting};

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

    /// From the fewest replicas to the most.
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

/// `None` if no candidate meets the target for less than `ceiling`. Attainment does not rise steadily with the
/// replicas, so only a `thorough` sweep, which tries them all, is sure of the cheapest. Any other bisects.
pub fn sweep(
    trace: &[Arrival],
    setting: &Setting,
    candidates: &[Contender],
    ceiling: f64,
    thorough: bool,
) -> Option<(Contender, Outcome)> {
    let mut best: Option<(Contender, Outcome)> = None;
    // Returns whether the candidate is known to have too few replicas.
    let mut is_short = |contender: &Contender| {
        let ceiling = best.as_ref().map_or(ceiling, |(_, best)| best.mean_replicas);
        let (is_dear, is_late) = (|cost| cost >= ceiling, |attainment| attainment < setting.target.attainment);
        let was_late = std::cell::Cell::new(false);
        let outcome = run_unless(trace, setting, *contender, |cost, attainment| {
            was_late.set(is_late(attainment));
            was_late.get() || is_dear(cost)
        });
        match outcome {
            Some(outcome) if is_late(outcome.attainment) => true,
            Some(outcome) => {
                best = Some((*contender, outcome));
                false
            }
            None => was_late.get(),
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
