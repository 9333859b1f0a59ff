//! What a trial remembers of each pod: its crashes, its warmth and its silence.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::report::Totals;

use crate::model::pod::Pod;
use crate::model::replica::Replica;

/// Until a pod has served for this long, its caches are cold.
const WARM_AFTER: Duration = Duration::from_secs(20);
/// An engine may compile kernels for its first requests.
pub const SHORTEST_HANG: Duration = Duration::from_secs(45);
/// Where progress shows only with a whole answer, a hang lasts so many of the old pods' usual requests.
const SLOT_TIMES_TO_HANG: u32 = 10;

/// By name. A pod is watched from when it first serves.
#[derive(Debug, Default)]
pub struct WatchedPods(BTreeMap<String, Watched>);

#[derive(Debug, Default)]
struct Watched {
    engine_ends: u32,
    served: Duration,
    /// How long it has held requests since its last token. Clients that give up do not end that.
    silence: Duration,
    has_answered: bool,
}

impl WatchedPods {
    pub fn keep_only<'a>(&mut self, replicas: impl Iterator<Item = &'a Replica<'a>>) {
        let kept = replicas.filter_map(|replica| self.0.remove_entry(&replica.pod.name)).collect();
        self.0 = kept;
    }

    /// Returns how often its engine has crashed meanwhile.
    pub fn observe(&mut self, replica: &Replica<'_>, counted: &Totals, elapsed: Duration) -> u32 {
        let (name, engine_ends) = (&replica.pod.name, engine_ends(replica));
        if replica.is_serving() && !self.0.contains_key(name) {
            let has_answered = replica.report.is_some_and(|report| report.totals.measured > 0);
            self.0.insert(name.clone(), Watched { engine_ends, has_answered, ..Watched::default() });
        }
        let Some(watched) = self.0.get_mut(name) else { return 0 };
        let mut crashes = engine_ends.saturating_sub(watched.engine_ends);
        watched.engine_ends += crashes;
        // One crash ends all of a group's engines, and the group is replaced.
        if crashes > 0 && replica.pod.member.is_some() {
            (crashes, watched.engine_ends) = (1, u32::MAX);
        }
        watched.served = if replica.is_serving() { watched.served + elapsed } else { Duration::ZERO };
        watched.has_answered |= counted.measured > 0;
        if counted.measured > 0 || counted.generated_tokens > 0 || counted.engine_failures > 0 {
            watched.silence = Duration::ZERO;
        } else if replica.report.is_some_and(|report| report.running > 0) {
            watched.silence += elapsed;
        }
        crashes
    }

    pub fn is_warm(&self, replica: &Replica<'_>) -> bool {
        self.0.get(&replica.pod.name).is_some_and(|watched| watched.served >= WARM_AFTER)
    }

    pub fn is_any_silent(&self, replicas: &[Replica<'_>]) -> bool {
        self.of(replicas).any(|(_, watched)| watched.silence >= SHORTEST_HANG / 3)
    }

    /// Whether one of them may yet turn out to hang.
    pub fn is_any_in_doubt(&self, replicas: &[Replica<'_>]) -> bool {
        self.of(replicas).any(|(replica, watched)| {
            !watched.silence.is_zero() && (!watched.has_answered || says(replica, Reason::EngineSilent))
        })
    }

    /// The name of one that hangs. `usual` is how long the old pods take for a request.
    pub fn hanging<'a>(&self, replicas: &'a [Replica<'a>], usual: Option<Duration>) -> Option<&'a str> {
        let hangs = |(replica, watched): &(&Replica<'_>, &Watched)| {
            let is_overdue = usual.is_some_and(|usual| watched.silence >= usual.saturating_mul(SLOT_TIMES_TO_HANG));
            let is_suspect = says(replica, Reason::EngineSilent) || (is_overdue && !watched.has_answered);
            says(replica, Reason::EngineStalled) || (is_suspect && watched.silence >= SHORTEST_HANG)
        };
        self.of(replicas).find(hangs).map(|(replica, _)| replica.pod.name.as_str())
    }

    fn of<'a>(&self, replicas: &'a [Replica<'a>]) -> impl Iterator<Item = (&'a Replica<'a>, &Watched)> {
        let staying = replicas.iter().filter(|replica| !replica.is_draining());
        staying.filter_map(|replica| Some((replica, self.0.get(&replica.pod.name)?)))
    }
}

/// A group may be gone before the kubelet has counted a restart.
fn engine_ends(replica: &Replica<'_>) -> u32 {
    let is_crash = |fault: &Failure| matches!(fault.reason, Reason::EngineCrashed | Reason::OutOfMemory);
    let has_just_ended =
        |pod: &Pod| pod.member.is_some() && !pod.is_deleted && pod.fault.as_ref().is_some_and(is_crash);
    replica.members().map(|member| member.pod.engine_restarts + u32::from(has_just_ended(member.pod))).sum()
}

fn says(replica: &Replica<'_>, reason: Reason) -> bool {
    replica.report.is_some_and(|report| report.verdict.reason == reason)
}
