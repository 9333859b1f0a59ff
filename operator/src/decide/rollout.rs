//! Sees a rollout through. Kubernetes removes no old pod before a new one serves, unless this decides that it must.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::model::record::{Phase, Record};
use crate::model::replica::{Replica, ReplicaState, Stage, how_many};
use crate::model::scheduling::may_yield_to_room;

/// Long enough for the scheduler to notice a GPU that has just come free.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);
/// Long enough for a node autoscaler to say that it will bring a node.
const AUTOSCALER_PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for the kubelet's first retry.
const FAULT_PATIENCE: Duration = Duration::from_secs(20);
/// A ReplicaSet that a quota has refused may not try again for 1,000 s.
const QUOTA_PATIENCE: Duration = Duration::from_secs(1100);
/// An engine that hangs, or listens on another port, never fails.
const LOADING_PATIENCE: Duration = Duration::from_mins(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Let one old pod go first, as the new ones need its GPU.
    MakeRoom {
        serving: u32,
    },
    /// Go back to the pods that last served.
    RollBack {
        cause: String,
    },
    Finish,
}

impl Step {
    /// `revision` is the name of the record's current revision.
    pub fn take(self, record: &Record, revision: String) -> Record {
        let mut record = record.clone();
        match self {
            Self::MakeRoom { serving } => record.served_before = Some(serving),
            Self::RollBack { cause } => {
                if let Some(fallback) = record.fallback() {
                    record.current = fallback.clone();
                    record.phase = Phase::RolledBack { failed: Some(revision), cause };
                }
            }
            Self::Finish => {
                record.served_before = None;
                if matches!(record.phase, Phase::Starting { .. }) {
                    record.phase = Phase::Proven;
                }
            }
        }
        record
    }
}

/// A service's pods, as a rollout sees them.
pub struct Fleet<'a> {
    pub replicas: &'a [Replica<'a>],
    /// Why pods cannot be created.
    pub rejection: Option<&'a Failure>,
    pub desired: u32,
    /// A pod that is going may yet free what the new ones lack.
    pub is_room_coming: bool,
    /// The spec says how long a pod waits for a node, so a pod that is faulty has done its waiting.
    pub has_wait_for_capacity: bool,
}

impl Fleet<'_> {
    pub fn has_old_pods(&self) -> bool {
        self.replicas.iter().any(|replica| replica.is_outdated && !replica.is_draining())
    }
}

/// A step, and for how long it must be called for before it is taken.
struct Call {
    step: Step,
    patience: Duration,
}

/// Takes a step only once it has been called for without a break, and of one revision, for its patience.
#[derive(Debug, Default)]
pub struct Pacer {
    subject: Option<Waiting>,
    since: Duration,
}

#[derive(Debug, PartialEq)]
struct Waiting {
    kind: Discriminant<Step>,
    patience: Duration,
    template: String,
}

impl Pacer {
    pub fn step(&mut self, record: &Record, fleet: &Fleet<'_>, now: Duration) -> Option<Step> {
        let call = called_for(record, fleet);
        let subject = call.as_ref().map(|call| Waiting {
            kind: discriminant(&call.step),
            patience: call.patience,
            template: record.current.digest.clone(),
        });
        if subject != self.subject {
            *self = Self { subject, since: now };
        }
        call.filter(|call| now >= self.since + call.patience).map(|call| call.step)
    }
}

fn called_for(record: &Record, fleet: &Fleet<'_>) -> Option<Call> {
    let new = || fleet.replicas.iter().filter(|replica| !replica.is_outdated);
    let ready = how_many(fleet.replicas, Replica::is_ready);
    let has_ready_new = new().any(Replica::is_ready);
    if has_ready_new && !fleet.has_old_pods() {
        let is_unfinished = matches!(record.phase, Phase::Starting { .. }) || record.served_before.is_some();
        return is_unfinished.then_some(Call { step: Step::Finish, patience: Duration::ZERO });
    }

    // While the old pods do all the work, and can stay where they are, the new ones can go on trying.
    let staying = how_many(fleet.replicas, |replica| replica.is_ready() && !replica.needs_successor());
    let is_short = staying < fleet.desired.min(record.served_before.unwrap_or(u32::MAX));
    let may_roll_back = record.fallback().is_some() && !has_ready_new && is_short;
    let roll_back = |cause, patience| may_roll_back.then_some(Call { step: Step::RollBack { cause }, patience });

    // A node's loss says nothing of the new pods.
    let faults = || new().filter_map(Replica::fault).chain(fleet.rejection).filter(|it| it.reason != Reason::NodeLost);
    let defect = faults().find(|fault| !fault.reason.is_shortage());
    // A pod that has no node yet would meet the same defect.
    let may_succeed = |replica: &&Replica<'_>| !(replica.awaits_node() && defect.is_some());
    let starting = || new().filter(|replica| replica.state == ReplicaState::Starting).filter(may_succeed);
    if starting().next().is_some() {
        if record.served_before.is_some() && starting().all(|replica| replica.stage == Stage::Loading) {
            return roll_back("No new engine was ready after 30 minutes.".into(), LOADING_PATIENCE);
        }
        return None;
    }
    if let Some(defect) = defect {
        return roll_back(defect.to_string(), FAULT_PATIENCE);
    }
    if fleet.is_room_coming {
        return None;
    }
    let shortage = faults().next()?;
    if record.served_before.is_some() {
        // The operator itself creates a placed leader's workers, and never pauses for long.
        let is_for_workers = new().any(|replica| replica.pod.member.is_some() && replica.pod.is_scheduled);
        let is_slow_to_pass = shortage.reason == Reason::QuotaExceeded && !is_for_workers;
        let patience = if is_slow_to_pass { QUOTA_PATIENCE } else { FAULT_PATIENCE };
        return roll_back(shortage.to_string(), patience);
    }
    // No new pod can use what an old one frees on a node that is going.
    let is_moving = fleet.replicas.iter().any(Replica::needs_successor);
    let helps = fleet.has_old_pods() && !is_moving && would_room_help(record, shortage);
    let patience = if fleet.has_wait_for_capacity { ROOM_PATIENCE } else { AUTOSCALER_PATIENCE };
    helps.then_some(Call { step: Step::MakeRoom { serving: ready }, patience })
}

/// Whether an old pod holds what the new ones lack.
fn would_room_help(record: &Record, shortage: &Failure) -> bool {
    let old = record.fallback().unwrap_or(&record.current);
    let new = &record.current;
    let fits_old_nodes = new.nodes == old.nodes && old.tolerations.iter().all(|it| new.tolerations.contains(it));
    new.has_gpus && old.has_gpus && fits_old_nodes && may_yield_to_room(shortage, new.resources != old.resources)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::digests::SpecDigests;
    use crate::model::revision::Template;

    /// A letter for each pod: Serving, starTing, Draining, with no Gpu, for no Node, or Broken.
    fn step_after(seconds: u64, record: &Record, old: &str, new: &str) -> &'static str {
        let state = |letter| match letter {
            'S' => ReplicaState::Serving,
            'T' => ReplicaState::Starting,
            'D' => ReplicaState::Draining,
            'G' => ReplicaState::Faulty(Failure::new(Reason::NoGpu, "Insufficient nvidia.com/gpu")),
            'N' => ReplicaState::Faulty(Failure::new(Reason::Unschedulable, "didn't match Pod's node affinity")),
            _ => ReplicaState::Faulty(Failure::new(Reason::InvalidModel, "")),
        };
        let pod = |letter, is_outdated| Replica { is_outdated, ..crate::testing::replica(state(letter), None) };
        let replicas: Vec<_> =
            old.chars().map(|it| pod(it, true)).chain(new.chars().map(|it| pod(it, false))).collect();
        let is_room_coming = replicas.iter().any(Replica::is_draining);
        let fleet =
            Fleet { replicas: &replicas, rejection: None, desired: 2, is_room_coming, has_wait_for_capacity: false };
        let mut pacer = Pacer::default();
        pacer.step(record, &fleet, Duration::ZERO);
        match pacer.step(record, &fleet, Duration::from_secs(seconds)) {
            None => "wait",
            Some(Step::MakeRoom { .. }) => "room",
            Some(Step::RollBack { .. }) => "back",
            Some(Step::Finish) => "finish",
        }
    }

    fn record(old_has_gpus: Option<bool>, new_has_gpus: bool) -> Record {
        let template = |has_gpus| Template { has_gpus, ..Template::default() };
        Record {
            asked: SpecDigests { pods: String::new(), settings: String::new() },
            restarted_at: None,
            current: template(new_has_gpus),
            phase: Phase::Starting { fallback: old_has_gpus.map(template) },
            served_before: None,
            model_sizes: Vec::new(),
            first_format_spec: None,
        }
    }

    #[test]
    fn an_old_pod_goes_first_only_for_its_gpu_and_comes_back_if_that_was_in_vain() {
        let rolling = record(Some(true), true);
        let crowded = Record { served_before: Some(2), ..rolling.clone() };
        for (record, old, new, expected) in [
            (&rolling, "SS", "G", "room"),
            (&rolling, "SS", "T", "wait"),
            (&rolling, "SS", "B", "wait"),
            (&rolling, "SS", "N", "wait"),
            (&rolling, "SD", "SG", "wait"),
            (&rolling, "", "GG", "wait"),
            (&rolling, "", "BB", "back"),
            (&rolling, "D", "SS", "finish"),
            (&crowded, "SD", "GG", "wait"),
            (&crowded, "S", "TG", "wait"),
            (&crowded, "S", "BG", "back"),
            (&crowded, "S", "GG", "back"),
            (&record(None, true), "", "BB", "wait"),
            (&record(Some(true), false), "SS", "G", "wait"),
            (&record(Some(false), true), "SS", "G", "wait"),
        ] {
            assert_eq!(step_after(60, record, old, new), expected, "{old} {new}");
        }
        assert_eq!(step_after(1800, &crowded, "S", "TG"), "back");
        assert_eq!(step_after(19, &crowded, "S", "BG"), "wait");
    }
}
