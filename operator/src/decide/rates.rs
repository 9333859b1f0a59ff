//! Each revision's learned rates, and which of them the autoscaler plans with.

use weir_crds::InferenceServiceStatus;
use weir_protocol::report::Totals;
use weir_scaler::{Autoscaler, Costs, Learner};

use super::learned;
use super::reports::PodCount;
use crate::model::replica::Replica;
use crate::model::revision::Revision;

/// Revisions are told apart by their fingerprint. A new one starts from the rates that were planned with before it.
#[derive(Debug)]
pub struct Rates {
    pub autoscaler: Autoscaler,
    /// Of the revision whose rates the autoscaler has.
    planned: String,
    others: Vec<OtherRevision>,
}

#[derive(Debug)]
struct OtherRevision {
    fingerprint: String,
    learner: Learner,
}

impl Rates {
    pub fn restore(status: &InferenceServiceStatus) -> Self {
        let stored = status.learned.as_ref();
        Self {
            autoscaler: stored.map(learned::autoscaler_of).unwrap_or_default(),
            planned: stored.map(|stored| stored.fingerprint.clone()).unwrap_or_default(),
            others: Vec::new(),
        }
    }

    pub fn planned_fingerprint(&self) -> &str {
        &self.planned
    }

    /// Plans with the `current` revision once it has a ready pod, since every replica is to be of it. Until then, plans
    /// with one that does. `other` is one that may yet be current.
    pub fn follow(&mut self, replicas: &[Replica<'_>], current: Option<&Revision>, other: Option<&Revision>) {
        let ready = || replicas.iter().filter(|replica| replica.is_ready()).map(|replica| &replica.pod.revision);
        let current_is_ready = current.filter(|current| ready().any(|ready| ready.fingerprint == current.fingerprint));
        let planned_is_ready = ready().find(|ready| ready.fingerprint == self.planned);
        let first = current.filter(|_| self.planned.is_empty());
        if let Some(chosen) = current_is_ready.or(planned_is_ready).or_else(|| ready().next()).or(first)
            && chosen.fingerprint != self.planned
        {
            let learner = self.learner_of(&chosen.fingerprint).clone();
            let learner = self.autoscaler.replace_learner(learner);
            let fingerprint = std::mem::replace(&mut self.planned, chosen.fingerprint.clone());
            self.others.push(OtherRevision { fingerprint, learner });
        }
        let present = || replicas.iter().map(|replica| &replica.pod.revision).chain(current).chain(other);
        self.others.retain(|other| {
            other.fingerprint != self.planned && present().any(|revision| revision.fingerprint == other.fingerprint)
        });
    }

    /// Returns what the autoscaler is to be told: all the load, and the measurements of the planned revision alone.
    pub fn share_out(&mut self, replicas: &[Replica<'_>], counts: &[PodCount<'_>]) -> Totals {
        let mut flow = Totals::default();
        for count in counts {
            // Replicas are in the order of their names.
            let Ok(index) = replicas.binary_search_by(|replica| replica.pod.name.as_str().cmp(count.pod)) else {
                continue;
            };
            let replica = &replicas[index];
            if replica.pod.revision.fingerprint == self.planned {
                flow = flow.plus(count.totals);
                continue;
            }
            flow = flow.plus(count.totals.without_measurements());
            if let Some(report) = replica.report {
                self.learner_of(&replica.pod.revision.fingerprint).observe(&count.totals, report.slots);
            }
        }
        flow
    }

    /// What the revision has learned, or will start from.
    pub fn costs(&self, fingerprint: &str) -> Option<Costs> {
        match self.others.iter().find(|other| other.fingerprint == fingerprint) {
            Some(other) => other.learner.costs(),
            None => self.autoscaler.learned().costs,
        }
    }

    fn learner_of(&mut self, fingerprint: &str) -> &mut Learner {
        let index = self.others.iter().position(|other| other.fingerprint == fingerprint).unwrap_or_else(|| {
            let learner = Learner::restore(self.autoscaler.learned().costs);
            self.others.push(OtherRevision { fingerprint: fingerprint.into(), learner });
            self.others.len() - 1
        });
        &mut self.others[index].learner
    }
}
