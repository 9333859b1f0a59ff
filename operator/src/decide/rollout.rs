//! Sees a rollout through. Kubernetes removes no old pod before a new one serves, unless this decides that it must.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use weir_crds::{Canary, Promotion};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::trial::Ruling;
use crate::model::record::{Phase, Record};
use crate::model::replica::{Replica, ReplicaState, Stage, how_many};
use crate::model::scheduling::may_yield_to_room;

/// Long enough for the scheduler to notice a GPU that has just come free.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);
/// Long enough for a node autoscaler to say that it will bring a node.
const AUTOSCALER_PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for the kubelet's first retry.
const FAULT_PATIENCE: Duration = Duration::from_secs(20);
const RELOAD_PATIENCE: Duration = Duration::from_mins(10);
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
    StartCanaryClock(Timestamp),
    /// End the trial, and let the new pods replace the old.
    Promote,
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
                    // After a restart, Kubernetes makes the old pods anew. They get the bytes that they had.
                    for pin in &mut record.pins {
                        pin.restarted_at.clone_from(&record.restarted_at);
                    }
                    record.phase = Phase::RolledBack { failed: Some(revision), cause };
                }
            }
            Self::StartCanaryClock(time) => {
                if let Phase::OnTrial { since, .. } = &mut record.phase {
                    *since = Some(time);
                }
            }
            Self::Promote => record.phase = Phase::Starting { fallback: record.fallback().cloned() },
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
    pub ruling: Ruling,
    /// The spec's, while its pods are on trial.
    pub canary: Option<&'a Canary>,
    /// The latest generation that a person has promoted.
    pub promoted: Option<i64>,
    pub time: Timestamp,
}

impl Fleet<'_> {
    pub fn has_old_pods(&self) -> bool {
        self.replicas.iter().any(|replica| replica.is_outdated && !replica.is_draining())
    }

    fn ready_old(&self) -> u32 {
        how_many(self.replicas, |replica| replica.is_outdated && replica.is_ready())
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
    if let Some(step) = by_trial(record, fleet, has_ready_new) {
        return Some(Call { step, patience: Duration::ZERO });
    }
    if has_ready_new && !fleet.has_old_pods() {
        let is_unfinished = matches!(record.phase, Phase::Starting { .. }) || record.served_before.is_some();
        let may_finish = !record.is_on_trial() && fleet.ruling == Ruling::Passed;
        return (is_unfinished && may_finish).then_some(Call { step: Step::Finish, patience: Duration::ZERO });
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
        // A canary that has served is judged on its crashes, and a real model takes minutes to load again.
        let has_served = matches!(record.phase, Phase::OnTrial { since: Some(_), .. });
        return roll_back(defect.to_string(), if has_served { RELOAD_PATIENCE } else { FAULT_PATIENCE });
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
    // One new pod is enough for a plain trial, and a canary never takes the last old pod's place.
    let is_needed =
        if fleet.canary.is_some() { fleet.ready_old() > 1 } else { !(record.is_on_trial() && has_ready_new) };
    let helps = fleet.has_old_pods() && is_needed && !is_moving && would_room_help(record, shortage);
    let patience = if fleet.has_wait_for_capacity { ROOM_PATIENCE } else { AUTOSCALER_PATIENCE };
    helps.then_some(Call { step: Step::MakeRoom { serving: ready }, patience })
}

fn by_trial(record: &Record, fleet: &Fleet<'_>, has_ready_new: bool) -> Option<Step> {
    if let Ruling::Worse(fault) = &fleet.ruling {
        return Some(Step::RollBack { cause: fault.to_string() });
    }
    let Phase::OnTrial { generation, since, .. } = record.phase else { return None };
    let has_passed = fleet.ruling == Ruling::Passed;
    let is_over = match (fleet.canary, since) {
        _ if fleet.promoted >= Some(generation) => true,
        // With no old pod to keep, holding the new ones back would only leave the service short.
        (None, _) => has_ready_new && (has_passed || fleet.ready_old() == 0),
        (Some(_), None) => return has_ready_new.then_some(Step::StartCanaryClock(fleet.time)),
        (Some(canary), Some(since)) => {
            let has_had_its_time = fleet.time.duration_since(since).unsigned_abs() >= canary.duration.get();
            canary.promote == Promotion::Auto && has_had_its_time && has_passed && (has_ready_new || fleet.desired == 0)
        }
    };
    is_over.then_some(Step::Promote)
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
        let fleet = Fleet {
            replicas: &replicas,
            rejection: None,
            desired: 2,
            is_room_coming,
            has_wait_for_capacity: false,
            ruling: Ruling::Passed,
            canary: None,
            promoted: None,
            time: Timestamp::UNIX_EPOCH,
        };
        let mut pacer = Pacer::default();
        pacer.step(record, &fleet, Duration::ZERO);
        match pacer.step(record, &fleet, Duration::from_secs(seconds)) {
            None => "wait",
            Some(Step::MakeRoom { .. }) => "room",
            Some(Step::RollBack { .. }) => "back",
            Some(Step::Finish) => "finish",
            Some(step @ (Step::Promote | Step::StartCanaryClock(_))) => panic!("{step:?} with no trial"),
        }
    }

    fn record(old_has_gpus: Option<bool>, new_has_gpus: bool) -> Record {
        let template = |has_gpus| Template { has_gpus, ..Template::default() };
        Record {
            asked: SpecDigests { pods: String::new(), settings: String::new(), takes_adapters: false },
            restarted_at: None,
            current: template(new_has_gpus),
            phase: Phase::Starting { fallback: old_has_gpus.map(template) },
            served_before: None,
            model_sizes: Vec::new(),
            pins: Vec::new(),
            adapters: Vec::new(),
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
