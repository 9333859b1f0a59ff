//! Replicas of several pods: which group may take nodes next, and when a group is formed or broken.
//!
//! Leaders that all took nodes at once could leave none for any worker, so a revision's groups are placed one by one.
//! Groups of different services can still each hold half of what they need. One that stays so gives its nodes up, and
//! its replacement pauses, so that the other gets them.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::running::Running;
use crate::model::ending::Ending;
use crate::model::group::{GroupPhase, Leader};
use crate::model::node::Departure;
use crate::model::plan::{GroupStep, GroupWrite};
use crate::model::pod::Pod;
use crate::model::replica::{Replica, ReplicaState, how_many};

/// The cache shows new workers well within this.
const CACHE_LAG: SignedDuration = SignedDuration::from_secs(10);
/// A worker that has crashed must run for this long before its group serves.
const SETTLED_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// A half-placed group keeps its nodes for this long, and up to as long again. A rollout makes room sooner.
const HALF_PLACED_FOR: Duration = Duration::from_secs(30);
/// While room is made for a rollout, it is rolled back before this many times that have passed.
const LONGER_IN_A_ROLLOUT: f64 = 4.0;
/// A kubelet that restarts is back within this, and its pods have never stopped.
const LOST_FOR: Duration = Duration::from_secs(10);
/// For this long after a quota has refused a worker, leaders are created one at a time.
const QUOTA_REMEMBERED_FOR: Duration = Duration::from_mins(10);
/// It doubles each time, since a leader may download the model again.
const FIRST_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
/// So that one plan's writes end in time. The rest follow with the next plans.
const MAX_WRITES: usize = 8;

#[derive(Debug, Default)]
pub struct Groups {
    /// Since when each group has been half placed, by its leader's uid.
    half_placed_since: BTreeMap<String, Duration>,
    /// Since when each has had a member on a lost node.
    lost_since: BTreeMap<String, Duration>,
    pause: Option<Box<Pause>>,
    quota_refused_at: Option<Duration>,
    /// Why a group was last replaced, which no pod shows once it has gone.
    pub ending: Option<Box<Ending>>,
}

/// After a group has given its nodes up.
#[derive(Debug)]
struct Pause {
    revision: String,
    shortage: Failure,
    length: Duration,
    until: Duration,
}

/// A replica that has several pods.
#[derive(Clone, Copy)]
struct Group<'a> {
    replica: &'a Replica<'a>,
    leader: &'a Leader,
}

impl Groups {
    /// Also gives each group that cannot go on the fault that holds it back. `refusal` is that of the last writes.
    pub fn decide(
        &mut self,
        running: &mut Running<'_>,
        refusal: Option<&Failure>,
        now: Duration,
        time: Timestamp,
    ) -> Vec<GroupWrite> {
        self.show_faults(&mut running.replicas, refusal, now);
        if refusal.is_some_and(|refusal| refusal.reason == Reason::QuotaExceeded) {
            self.quota_refused_at = Some(now);
        }
        let groups = Group::all(&running.replicas);
        let is_room_coming = running.is_room_coming();
        let with_uid = |uid: &str| groups.iter().find(|group| group.pod().uid == uid);
        self.half_placed_since.retain(|uid, _| !is_room_coming && with_uid(uid).and_then(|it| it.shortage()).is_some());
        self.lost_since.retain(|uid, _| with_uid(uid).and_then(|it| it.lost_member()).is_some());

        let orphans = running.orphans.iter().filter(|pod| !pod.is_deleted);
        let mut writes: Vec<_> = orphans.map(|pod| write(pod, GroupStep::RemoveOrphan)).collect();
        for &group in &groups {
            let step = match self.why_lost(group, now).or_else(|| group.why_broken(time)) {
                Some(why) => {
                    self.ending = group.ending(time).map(Box::new);
                    Some(GroupStep::Replace { why })
                }
                None if !is_room_coming && self.gives_up(group, running.is_making_room(), now) => {
                    Some(GroupStep::Replace { why: "There was room for only some of its pods.".into() })
                }
                None => {
                    group.next_step(running.has_template_of(group.pod()) && self.is_turn_of(group, &groups, now), time)
                }
            };
            if matches!(step, Some(GroupStep::Form { .. })) {
                self.pause = None;
            }
            writes.extend(step.map(|step| write(group.pod(), step)));
        }
        writes.truncate(MAX_WRITES);
        writes
    }

    /// Leaders that wait for their turn count against a quota, and could leave none of it for any worker.
    pub fn most_replicas(&self, replicas: &[Replica<'_>], now: Duration) -> Option<u32> {
        self.quota_refused_at.filter(|&at| now < at + QUOTA_REMEMBERED_FOR)?;
        let groups = Group::all(replicas);
        let whole = groups.iter().filter(|group| group.has_all_workers()).count() as u32;
        let single = how_many(replicas, |replica| replica.pod.member.is_none() && !replica.is_draining());
        Some(whole + single + 1)
    }

    fn why_lost(&mut self, group: Group<'_>, now: Duration) -> Option<String> {
        let lost = group.lost_member()?;
        let since = *self.lost_since.entry(group.pod().uid.clone()).or_insert(now);
        (now >= since + LOST_FOR).then(|| format!("Node {} is lost.", lost.node))
    }

    fn show_faults(&self, replicas: &mut [Replica<'_>], refusal: Option<&Failure>, now: Duration) {
        let groups = Group::all(replicas);
        let fault_of = |group: Group<'_>| match group.leader.phase {
            GroupPhase::Gated => {
                let ahead =
                    group.peers(&groups).filter(|peer| peer.is_being_placed()).find_map(|peer| peer.replica.fault());
                refusal.or(ahead).or(self.pause_of(group, now).map(|pause| &pause.shortage)).cloned()
            }
            GroupPhase::Admitted => {
                refusal.filter(|_| group.leader.address.is_some()).or(self.last_shortage(group)).cloned()
            }
            GroupPhase::Created { .. } => group.crash_of_worker().or_else(|| self.last_shortage(group).cloned()),
            GroupPhase::Formed { .. } => None,
        };
        let faults: BTreeMap<_, _> =
            groups.iter().filter_map(|&it| Some((it.pod().uid.clone(), fault_of(it)?))).collect();
        for replica in replicas {
            if let Some(fault) = faults.get(&replica.pod.uid) {
                replica.state = ReplicaState::Faulty(fault.clone());
            }
        }
    }

    /// It stands until the next try shows more, so that status does not flap.
    fn last_shortage(&self, group: Group<'_>) -> Option<&Failure> {
        let is_undecided = group.is_being_placed() && group.replica.fault().is_none() && !group.replica.awaits_node();
        let pause = self.pause.as_deref().filter(|pause| is_undecided && pause.revision == group.pod().revision.name());
        pause.map(|pause| &pause.shortage)
    }

    fn pause_of(&self, group: Group<'_>, now: Duration) -> Option<&Pause> {
        self.pause.as_deref().filter(|pause| pause.revision == group.pod().revision.name() && now < pause.until)
    }

    fn is_turn_of(&self, group: Group<'_>, groups: &[Group<'_>], now: Duration) -> bool {
        let first_gated = group.peers(groups).find(|peer| peer.leader.phase == GroupPhase::Gated);
        // Nodes that are on order are no reason to wait with ordering more.
        let is_another_ahead = group.peers(groups).any(|peer| peer.is_being_placed() && !peer.replica.awaits_node());
        first_gated.is_some_and(|first| first.pod().uid == group.pod().uid)
            && !is_another_ahead
            && self.pause_of(group, now).is_none()
    }

    /// Whether the group has been half placed for too long. If so, a pause begins.
    fn gives_up(&mut self, group: Group<'_>, is_making_room: bool, now: Duration) -> bool {
        let Some(shortage) = group.shortage() else { return false };
        let since = *self.half_placed_since.entry(group.pod().uid.clone()).or_insert(now);
        // Two groups that block each other must not both go at once.
        let mut hasher = DefaultHasher::new();
        group.pod().uid.hash(&mut hasher);
        let patience = HALF_PLACED_FOR.mul_f64(1.0 + hasher.finish() as f64 / u64::MAX as f64);
        if now < since + patience.mul_f64(if is_making_room { LONGER_IN_A_ROLLOUT } else { 1.0 }) {
            return false;
        }
        if self.pause_of(group, now).is_none() {
            let length = self.pause.as_ref().map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.length * 2));
            let revision = group.pod().revision.name();
            // Without the name of a worker that is about to go.
            let lack = group.replica.workers.iter().find_map(Replica::fault).unwrap_or(shortage);
            let shortage = Failure::new(lack.reason, format!("Only part of the last group had room. {}", lack.message));
            self.pause = Some(Pause { revision, shortage, length, until: now + length }.into());
        }
        true
    }
}

fn write(pod: &Pod, step: GroupStep) -> GroupWrite {
    GroupWrite { pod: pod.name.clone(), uid: pod.uid.clone(), step }
}

impl<'a> Group<'a> {
    /// Those that are not going.
    fn all(replicas: &'a [Replica<'a>]) -> Vec<Self> {
        let staying = replicas.iter().filter(|replica| !replica.is_draining());
        staying.filter_map(|replica| Some(Self { replica, leader: replica.pod.as_leader()? })).collect()
    }

    fn pod(self) -> &'a Pod {
        self.replica.pod
    }

    /// The groups of its revision, itself among them.
    fn peers<'b>(self, groups: &'b [Group<'b>]) -> impl Iterator<Item = &'b Group<'b>> {
        groups.iter().filter(move |peer| peer.pod().revision.is_same(&self.pod().revision))
    }

    fn has_all_workers(self) -> bool {
        self.replica.workers.len() >= self.leader.workers as usize
    }

    fn is_being_placed(self) -> bool {
        let is_placed = self.has_all_workers() && self.replica.members().all(|member| member.pod.is_scheduled);
        self.leader.phase != GroupPhase::Gated && !is_placed
    }

    /// What its workers lack, while its leader holds a node.
    fn shortage(self) -> Option<&'a Failure> {
        self.replica
            .fault()
            .filter(|fault| fault.reason.is_shortage() && self.pod().is_scheduled && self.is_being_placed())
    }

    fn restarts(self) -> u32 {
        self.replica.members().map(|member| member.pod.engine_restarts).fold(0, u32::saturating_add)
    }

    fn runs_every_engine(self) -> bool {
        self.has_all_workers() && self.replica.members().all(|member| member.pod.engine.is_some())
    }

    /// A worker that crashes at every start runs for a moment each time.
    fn has_settled(self, time: Timestamp) -> bool {
        let crashed = self.replica.workers.iter().filter(|worker| worker.pod.engine_restarts > 0);
        let mut crashed = crashed.filter_map(|worker| worker.pod.member.as_ref());
        crashed.all(|worker| time.duration_since(worker.engine_started_at) >= SETTLED_AFTER)
    }

    fn lost_member(self) -> Option<&'a Pod> {
        self.replica.members().find(|member| member.departure == Some(Departure::Lost)).map(|member| member.pod)
    }

    /// A worker has no probe, so it reads as ready as soon as it runs again.
    fn crash_of_worker(self) -> Option<Failure> {
        let mut workers = self.replica.workers.iter().filter(|_| self.replica.fault().is_none());
        workers.find_map(|worker| Some(worker.as_workers(worker.pod.member.as_ref()?.last_crash.as_ref()?)))
    }

    fn ending(self, at: Timestamp) -> Option<Ending> {
        let fault = self.replica.fault().filter(|fault| !fault.reason.is_shortage())?;
        Some(Ending { at, cause: Failure::new(fault.reason, format!("Pod {}: {}", self.pod().name, fault.message)) })
    }

    fn why_broken(self, time: Timestamp) -> Option<String> {
        let replica = self.replica;
        // No drain can evict its workers while other groups serve.
        if replica.departure == Some(Departure::Leaving) && !replica.is_serving() && !self.pod().tolerates_cordon {
            return Some(format!("It must leave node {}.", replica.departing_pod().node));
        }
        let lacks_worker = match self.leader.phase {
            GroupPhase::Gated | GroupPhase::Admitted => false,
            GroupPhase::Created { at } => !self.has_all_workers() && time.duration_since(at) > CACHE_LAG,
            GroupPhase::Formed { .. } => !self.has_all_workers(),
        };
        if lacks_worker || replica.workers.iter().any(Replica::is_draining) {
            return Some("One of its workers has gone.".into());
        }
        let GroupPhase::Formed { restarts } = self.leader.phase else { return None };
        let cause = replica.fault().map(|fault| format!(" {}", fault.message)).unwrap_or_default();
        (self.restarts() > restarts || !self.runs_every_engine())
            .then(|| format!("One of its engines has ended.{cause}"))
    }

    fn next_step(self, is_its_turn: bool, time: Timestamp) -> Option<GroupStep> {
        let Leader { workers: count, phase, address, is_engine_ready } = *self.leader;
        match phase {
            GroupPhase::Gated => is_its_turn.then_some(GroupStep::Admit),
            GroupPhase::Admitted => {
                Some(GroupStep::CreateWorkers { count, address: address?, revision: self.pod().revision.hash.clone() })
            }
            GroupPhase::Created { .. } => (is_engine_ready && self.runs_every_engine() && self.has_settled(time))
                .then(|| GroupStep::Form { restarts: self.restarts() }),
            GroupPhase::Formed { .. } => None,
        }
    }
}
