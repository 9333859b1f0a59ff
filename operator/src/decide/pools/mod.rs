//! Divides each GpuPool among its services. The policy itself is [`weir_scaler::share`].

mod membership;
pub mod report;
mod size;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use weir_crds::{GpuPool, GpuPoolStatus};
use weir_scaler::share::{self, Allotment, Claim, Member};

use super::callers::unusable;
use crate::model::platform::Watched;
use crate::model::pool::{Claimants, Grant, Inventory, Share};
use membership::{Roll, Seated};
use size::{PoolSize, Sizer};

/// An operator that has just started knows too little of the load to take a replica from anyone.
const WARM_UP: Duration = Duration::from_secs(60);

/// All that one round is told.
pub struct Round<'a> {
    /// Since this operator started.
    pub now: Duration,
    pub is_leader: bool,
    pub own_namespace: &'a str,
    pub pools: &'a [Arc<Watched<GpuPool, GpuPoolStatus>>],
    pub claimants: &'a Claimants,
    /// `None` if nodes and pods cannot be read, or not yet.
    pub inventory: Option<&'a Inventory>,
    pub watches_nodes: bool,
}

pub struct Division {
    /// One for each claimant.
    pub shares: BTreeMap<Arc<str>, Share>,
    /// One for each pool.
    pub statuses: Vec<GpuPoolStatus>,
}

/// What one round leaves for the next. Losing it moves no replica.
#[derive(Default)]
pub struct Pools {
    /// The replicas that each service was last allowed.
    allowed: HashMap<Arc<str>, u32>,
    sizers: HashMap<String, Sizer>,
}

impl Pools {
    pub fn divide(&mut self, round: &Round<'_>) -> Division {
        let rolls: Vec<_> = round.pools.iter().map(|watched| roll_of(watched, round.own_namespace)).collect();
        let mut shares = BTreeMap::new();
        let mut seated: Vec<Vec<Seated<'_>>> = rolls.iter().map(|_| Vec::new()).collect();
        for (name, claimant) in round.claimants {
            shares.insert(name.clone(), Share::NoPool);
            if let Some(seat) = membership::seat(&rolls, &claimant.resource) {
                seated[seat.pool].push(Seated { name, member: seat.member, gpus: &claimant.gpus });
            }
        }
        self.sizers.retain(|name, _| round.pools.iter().any(|pool| pool.name == *name));

        let mut statuses = Vec::new();
        for ((watched, roll), seated) in round.pools.iter().zip(&rolls).zip(&seated) {
            let status = match roll {
                Ok(roll) => self.divide_one(round, watched, roll.pool, seated, &mut shares),
                Err((reason, message)) => report::without_figures(reason, message),
            };
            statuses.push(GpuPoolStatus { observed_generation: watched.generation, ..status });
        }
        // A follower's answers are not acted on.
        let allowed = shares.iter().filter(|_| round.is_leader).filter_map(|(name, share)| match share {
            Share::Granted(grant) => Some((name.clone(), grant.replicas)),
            Share::NoPool | Share::Unknown => None,
        });
        self.allowed = allowed.collect();
        Division { shares, statuses }
    }

    fn divide_one(
        &mut self,
        round: &Round<'_>,
        watched: &Watched<GpuPool, GpuPoolStatus>,
        pool: &GpuPool,
        seated: &[Seated<'_>],
        shares: &mut BTreeMap<Arc<str>, Share>,
    ) -> GpuPoolStatus {
        let name = &watched.name;
        let size = self.sizers.entry(name.clone()).or_default().size(&pool.spec, seated, round.inventory, round.now);
        // An operator that has just started is still reading the cluster's pods.
        let stored = watched.status.as_ref().and_then(|status| status.gpus).filter(|_| round.watches_nodes);
        let Some(size) = size.or(stored.map(|gpus| PoolSize { gpus, held_by_others: 0 })) else {
            let cause = match round.watches_nodes {
                true => "It has no effect until the cluster's pods have been read.",
                false => "It has no effect, since the operator may not read nodes. Set gpus.",
            };
            return report::without_figures("SizeUnknown", cause);
        };
        let members: Vec<_> =
            pool.spec.members.iter().map(|it| Member { priority: it.priority, guaranteed: it.guaranteed }).collect();
        let claims: Vec<_> = seated.iter().map(|service| self.claim_of(service)).collect();
        let mut allotments = share::allot(size.gpus, &members, &claims);
        if round.now < WARM_UP {
            allotments.iter_mut().zip(&claims).for_each(|(allotment, claim)| take_nothing(allotment, claim));
        }

        let report = report::Report::new(name, &pool.spec, size, seated);
        for (service, allotment) in seated.iter().zip(&allotments) {
            let held_back = report.held_back(service, allotment);
            let grant = Grant { replicas: allotment.may_run, held_back };
            shares.insert(service.name.clone(), Share::Granted(grant));
        }
        report.status(&allotments)
    }

    /// A replica that has been allowed counts at once, so that its GPUs are not promised twice.
    fn claim_of(&self, service: &Seated<'_>) -> Claim {
        let claim = service.gpus.claim;
        let allowed = self.allowed.get(service.name).map_or(0, |&allowed| allowed.min(claim.wanted));
        Claim { member: service.member, replicas: claim.replicas.max(allowed), ..claim }
    }
}

fn roll_of<'a>(
    watched: &'a Watched<GpuPool, GpuPoolStatus>,
    own_namespace: &str,
) -> Result<Roll<'a>, (&'static str, String)> {
    let pool = watched.usable(own_namespace).ok_or_else(|| unusable(watched, own_namespace).unwrap_or_default())?;
    Roll::of(pool).map_err(|problem| ("Invalid", format!("It has no effect, since {problem}.")))
}

fn take_nothing(allotment: &mut Allotment, claim: &Claim) {
    let kept = claim.replicas.min(claim.wanted);
    allotment.replicas = allotment.replicas.max(kept);
    allotment.may_run = allotment.may_run.max(kept);
}
