//! One service's side of a pool: what it asks for, and what it makes of the answer.

use std::time::Duration;

use weir_crds::{InferenceServiceSpec, count_gpus};
use weir_protocol::health::Reason;
use weir_protocol::peak::RecentPeak;
use weir_scaler::share::Claim;
use weir_scaler::{Activity, Decision, Pressure};

use super::running::Running;
use crate::model::node::Departure;
use crate::model::observed::Observed;
use crate::model::pool::{GpuClaim, HeldBack, Share};
use crate::model::record::Record;
use crate::model::replica::Replica;

/// Pods beyond the count are taken to stay once they have for this long. Kubernetes removes others within a moment.
const EXTRA_STAYS_AFTER: Duration = Duration::from_secs(5);
/// Long enough for a node autoscaler to say that it will bring a node.
const NODE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Claimer {
    /// How far the GPUs beyond the count are below the most that there could be. Its peak is their least.
    below_most_extra: RecentPeak,
    last_waited_at: Option<Duration>,
    has_claimed: bool,
}

impl Claimer {
    /// `None` for a service with no GPUs. `is_stuck` if no replica serves, and none is on its way.
    pub fn claim(
        &mut self,
        observed: &Observed<'_>,
        spec: &InferenceServiceSpec,
        running: &Running<'_>,
        wanted: &Decision,
        is_stuck: bool,
    ) -> Option<GpuClaim> {
        let now = observed.now;
        let gpus_per_replica = gpus_per_replica(spec, running);
        if gpus_per_replica == 0 {
            return None;
        }
        // A service whose Deployment cannot be made needs nothing.
        let (replicas, wished) = running.deployment.map_or((0, 0), |it| (it.size.count, wanted.replicas));
        // An operator that has just started cannot know how the replicas that it finds were earned.
        let is_found_running = !std::mem::replace(&mut self.has_claimed, true) && replicas > 1;
        // A limit on the time between tokens makes requests wait by the tenant's own choice.
        let is_paced = running.replicas.iter().filter_map(|replica| replica.report).any(|report| report.is_paced);
        if (running.queues.queued > 0 && !is_paced) || is_found_running {
            self.last_waited_at = Some(now);
        }

        let staying = placed_gpus(observed, running, false);
        let leaving = placed_gpus(observed, running, true);
        let beyond_count = staying.saturating_sub(replicas.saturating_mul(gpus_per_replica));
        self.below_most_extra.set(now, u32::MAX - beyond_count);
        self.below_most_extra.forget(now, EXTRA_STAYS_AFTER);
        let extra_gpus = u32::MAX - self.below_most_extra.within(now, EXTRA_STAYS_AFTER);

        let mut claim = Claim {
            member: 0,
            gpus_per_replica,
            replicas,
            wanted: wished,
            leaving_gpus: leaving.saturating_add(beyond_count - extra_gpus),
            extra_gpus,
            pressure: wanted.pressure,
            is_borne_out: self.last_waited_at.is_some_and(|at| now < at + Claim::WAIT_COUNTS_FOR),
        };
        if !spec.gateway || observed.installation.gateway_url.is_none() {
            // With no replica it would never learn of a request.
            claim.pressure.activity = Activity::Requests;
        }
        if running.rejection().is_some() {
            claim.wanted = wished.min(replicas.max(1));
        }
        if is_stuck || is_mostly_failing(&running.replicas) {
            // More replicas would fail like these, so none is worth another service's GPU.
            claim.pressure = Pressure { activity: claim.pressure.activity, ..Pressure::default() };
        }
        let lacks_node = running.replicas.iter().any(|replica| {
            replica.fault().is_some_and(|fault| fault.reason == Reason::NoGpu)
                && replica.pod.unready_for(observed.time) >= NODE_PATIENCE
        });
        Some(GpuClaim { claim, placed_gpus: staying.saturating_add(leaving), lacks_node })
    }
}

/// As the last version that has served has them. What a rollout's pods take beyond that is extra, until it is over.
fn gpus_per_replica(spec: &InferenceServiceSpec, running: &Running<'_>) -> u32 {
    let proven = running.record().and_then(Record::last_proven).filter(|template| template.gpus > 0);
    let of_spec =
        || spec.engine.container_resources().as_ref().map_or(0, count_gpus).saturating_mul(spec.engine.nodes());
    proven.map_or_else(of_spec, |template| template.gpus)
}

/// A lack of room is no fault of the service's.
fn is_mostly_failing(replicas: &[Replica<'_>]) -> bool {
    let faults = replicas.iter().filter_map(Replica::fault);
    let failing = faults.filter(|fault| !matches!(fault.reason, Reason::NoGpu | Reason::NodeLost)).count();
    failing > replicas.iter().filter(|replica| replica.is_serving()).count()
}

/// Of the pods that are going, or of the others. A node that is lost is in no pool, and nor are its pods.
fn placed_gpus(observed: &Observed<'_>, running: &Running<'_>, are_going: bool) -> u32 {
    let replicas = running.replicas.iter().filter(|replica| replica.is_draining() == are_going);
    let orphans = running.orphans.iter().copied().filter(|_| are_going);
    let pods = replicas.flat_map(Replica::members).map(|member| member.pod).chain(orphans);
    let placed =
        pods.filter(|pod| pod.is_scheduled && observed.readings.nodes.get(&pod.node) != Some(&Departure::Lost));
    placed.fold(0, |sum, pod| sum.saturating_add(pod.gpus))
}

/// Lowers `wanted` to what its pool allows, and returns why if the pool holds it back.
pub fn obey(share: &Share, current: u32, wanted: &mut Decision) -> Option<HeldBack> {
    let (most, held_back) = match share {
        Share::NoPool => return None,
        Share::Unknown => (current, None),
        // The answer is to an earlier claim, which may have been for fewer.
        Share::Granted(grant) if grant.held_back.is_none() => (grant.replicas.max(current), None),
        Share::Granted(grant) => (grant.replicas, grant.held_back.as_ref()),
    };
    if wanted.replicas <= most {
        return None;
    }
    wanted.replicas = most;
    if let Some(held_back) = held_back {
        wanted.why = Some(held_back.message.clone());
    }
    held_back.cloned()
}
