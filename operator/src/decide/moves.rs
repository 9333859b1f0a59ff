//! Make before break: successors for the pods on nodes that are going, and a budget that has a drain wait for them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use weir_protocol::peak::RecentPeak;

use crate::model::node::Departure;
use crate::model::plan::Budget;
use crate::model::replica::{Replica, how_many};
use crate::model::scheduling::lacks_held_volume;

/// How many pods the Deployment needs beyond `count`, so that `count` of them are on nodes that stay.
///
/// Once that many are ready it needs none, and Kubernetes removes the lost and the leaving.
pub fn successors(replicas: &[Replica<'_>], count: u32) -> u32 {
    let staying = how_many(replicas, |replica| replica.is_ready() && replica.departure.is_none());
    if staying >= count { 0 } else { how_many(replicas, Replica::needs_successor) }
}

pub struct Drain<'a> {
    pub replicas: &'a [Replica<'a>],
    pub count: u32,
    /// No pod can be created.
    pub is_rejected: bool,
    pub is_on_trial: bool,
    pub watches_nodes: bool,
    /// How long a drain waits for a pod that cannot run.
    pub patience: Duration,
    pub now: Duration,
    pub time: Timestamp,
}

impl Drain<'_> {
    /// `served` remembers how many replicas have served.
    pub fn budget(&self, served: &mut RecentPeak) -> Budget {
        let replicas = self.replicas;
        let serving = how_many(replicas, Replica::is_serving);
        served.set(self.now, serving);
        served.forget(self.now, self.patience);
        // Kubernetes would protect a pod that it takes for ready.
        if serving == 0 && replicas.iter().any(|replica| replica.pod.is_ready && !replica.is_draining()) {
            return Budget::Keep(0);
        }
        if replicas.iter().any(|replica| replica.pod.member.is_some()) {
            // A leader that is finishing its requests needs its workers.
            let is_working = serving > 0 || replicas.iter().any(|it| it.is_draining() && !it.workers.is_empty());
            return if is_working && self.gets_successors() { Budget::KeepAll } else { Budget::Keep(0) };
        }
        // The successor could start only once the pod has gone, so a drain would wait for ever.
        let holds_volume = replicas.iter().filter_map(Replica::fault).any(lacks_held_volume);
        if self.count == 1 {
            // A pod on trial is no successor to the old one.
            let has_ready = |is_outdated| replicas.iter().any(|it| it.is_outdated == is_outdated && it.is_ready());
            let sides = if self.is_on_trial && has_ready(true) && has_ready(false) { 2 } else { 1 };
            return Budget::Keep(if self.gets_successors() && !holds_volume { sides } else { 0 });
        }
        if self.count == 0 || !(self.is_rejected || replicas.iter().any(|replica| self.is_given_up(replica))) {
            return Budget::OneAtATime;
        }
        let hopeful = how_many(replicas, |replica| {
            !replica.is_draining() && replica.departure != Some(Departure::Lost) && !self.is_given_up(replica)
        });
        // Each eviction's replacement is waited for in its turn. Otherwise each would permit the next.
        let expected = hopeful.max(served.within(self.now, self.patience).min(self.count));
        Budget::Keep(expected.saturating_sub(1).max((!holds_volume).into()))
    }

    fn gets_successors(&self) -> bool {
        self.watches_nodes && !self.replicas.iter().any(|replica| replica.pod.tolerates_cordon)
    }

    fn is_given_up(&self, replica: &Replica<'_>) -> bool {
        replica.fault().is_some()
            && replica.departure != Some(Departure::Lost)
            && replica.pod.unready_for(self.time) >= self.patience
    }
}

#[cfg(test)]
mod tests {
    use weir_protocol::failure::Failure;
    use weir_protocol::health::Reason;

    use super::*;
    use crate::model::replica::ReplicaState;
    use crate::testing::replica;

    fn drain<'a>(replicas: &'a [Replica<'a>], count: u32) -> Drain<'a> {
        let (patience, now, time) = (Duration::from_mins(1), Duration::ZERO, Timestamp::MAX);
        Drain { replicas, count, is_rejected: false, is_on_trial: false, watches_nodes: true, patience, now, time }
    }

    fn faulty(message: &str) -> Replica<'static> {
        replica(ReplicaState::Faulty(Failure::new(Reason::Unschedulable, message)), None)
    }

    #[test]
    fn a_rollouts_extra_pod_on_a_lost_node_gets_a_successor_too() {
        let lost = Replica { departure: Some(Departure::Lost), ..faulty("") };
        assert_eq!(successors(&[Replica { is_outdated: true, ..lost.clone() }, lost], 1), 2);
    }

    #[test]
    fn under_a_full_quota_one_eviction_does_not_permit_the_next() {
        let mut served = RecentPeak::default();
        let budgets = [(0, 4), (1, 3), (60, 3), (61, 3), (62, 2)].map(|(second, serving)| {
            let replicas = vec![replica(ReplicaState::Serving, None); serving];
            Drain { is_rejected: true, now: Duration::from_secs(second), ..drain(&replicas, 4) }.budget(&mut served)
        });
        assert_eq!(budgets, [3, 3, 3, 2, 2].map(Budget::Keep));
    }

    #[test]
    fn the_last_replica_goes_only_for_a_volume_that_its_successor_needs() {
        for (count, watches_nodes) in [(1, true), (3, true), (3, false)] {
            let budgets = ["Insufficient cpu", "Multi-Attach error"].map(|message| {
                let replicas = [replica(ReplicaState::Serving, None), faulty(message)];
                Drain { watches_nodes, ..drain(&replicas, count) }.budget(&mut RecentPeak::default())
            });
            assert_eq!(budgets, [1, 0].map(Budget::Keep));
        }
    }
}
