//! Divides a pool of GPUs among services.
//!
//! Each replica that a service wishes for gets a [rank](rank::Rank), and the pool is filled from the top. It remembers
//! nothing: a replica that exists outranks a like one that does not, so the same claims give the same answer anywhere.

mod claim;
mod rank;

use std::cmp::Reverse;
use std::collections::BTreeMap;

pub use claim::{Allotment, Claim, Member, Shortfall};
use rank::{Rank, Standing};

/// One round adds at most so many replicas to a service, which bounds its work whatever is wished for.
const MOST_GROWTH: u32 = 64;

/// One replica that a service has or wishes for.
struct Replica {
    claim: usize,
    rank: Rank,
}

/// One allotment for each claim. Together they take no more than `gpus`.
pub fn allot(gpus: u32, members: &[Member], claims: &[Claim]) -> Vec<Allotment> {
    let mut replicas = ranked(gpus, members, claims);
    replicas.sort_by_key(|replica| Reverse(replica.rank));

    let mut allotments = vec![Allotment::default(); claims.len()];
    let mut unallotted = claims.iter().fold(gpus, |left, claim| left.saturating_sub(claim.extra_gpus));
    // A pod that drains keeps its GPUs, so the replica that gets them has to wait.
    let mut free = claims.iter().fold(gpus, |free, claim| free.saturating_sub(claim.held_gpus()));
    let mut last = None;
    for Replica { claim: index, rank } in replicas {
        let (claim, allotment) = (&claims[index], &mut allotments[index]);
        if claim.gpus_per_replica > unallotted {
            let rival = last.filter(|_| claim.gpus_per_replica <= gpus - allotment.replicas * claim.gpus_per_replica);
            allotment.shortfall.get_or_insert(rival.map_or(Shortfall::TooLarge, |rival| rank.shortfall(rival)));
            continue;
        }
        last = Some(rank);
        unallotted -= claim.gpus_per_replica;
        allotment.replicas += 1;
        if allotment.replicas <= claim.replicas {
            allotment.may_run += 1;
        } else if claim.gpus_per_replica <= free {
            free -= claim.gpus_per_replica;
            allotment.may_run += 1;
        }
    }
    allotments
}

/// In the order of their members, and within each from the best down.
fn ranked(gpus: u32, members: &[Member], claims: &[Claim]) -> Vec<Replica> {
    let mut replicas = Vec::new();
    for (index, claim) in claims.iter().enumerate() {
        let most =
            claim.replicas.saturating_add(MOST_GROWTH).min((gpus / claim.gpus_per_replica.max(1)).saturating_add(1));
        let ranks = (1..=claim.wanted.min(most)).map(|nth| Rank::within_member(claim, nth));
        replicas.extend(ranks.map(|rank| Replica { claim: index, rank }));
    }
    replicas.sort_by_key(|replica| (claims[replica.claim].member, Reverse(replica.rank)));

    let are_of_one_member = |one: &Replica, other: &Replica| claims[one.claim].member == claims[other.claim].member;
    let equal_share = gpus.div_ceil(replicas.chunk_by(are_of_one_member).count().max(1) as u32);
    let mut extra_gpus = BTreeMap::<usize, u32>::new();
    for claim in claims.iter().filter(|claim| claim.extra_gpus > 0) {
        let sum = extra_gpus.entry(claim.member).or_default();
        *sum = sum.saturating_add(claim.extra_gpus);
    }
    for own in replicas.chunk_by_mut(are_of_one_member) {
        let index = claims[own[0].claim].member;
        let member = members.get(index).copied().unwrap_or_default();
        let mut standing = Standing::new(member, equal_share, extra_gpus.get(&index).copied().unwrap_or(0));
        for replica in own {
            replica.rank = standing.place(replica.rank, &claims[replica.claim]);
        }
    }
    replicas
}
