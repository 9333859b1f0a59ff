//! Which of two replicas gets a GPU.

use super::claim::{Claim, Member, Shortfall};
use crate::speed::pressure::Activity;

/// A service is overloaded without a replica if its others can do only this share of its work. Once it has that replica,
/// it stays so until they can do it all.
const OVERLOAD_BEGINS: f64 = 0.85;
/// A replica goes only to one that saves this many times as much, or the second if it has only just been started.
const MARGIN: f64 = 1.5;
const MARGIN_WHEN_NEW: f64 = 3.0;
/// A move must pay for its cold start within this many seconds.
const PAYBACK_SECONDS: f64 = 300.0;

/// The greater wins, field by field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_wanted_by_more_than_flex: bool,
    is_guaranteed: bool,
    priority: i32,
    urgency: Urgency,
    exists: bool,
    /// Among first replicas that do not exist yet: those of the member that holds least.
    evenness: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It is beyond its member's equal share, and only the member's own pods say that it is needed.
    NotBorneOut,
    /// It is headroom, and saves this many millionths of a late request in a second, for each GPU.
    Saves(u64),
    /// It would be busy all the time, or is an idle service's only one. These are shared evenly, so it gains nothing to
    /// seem more overloaded than another.
    Overloaded { evenness: i64 },
    /// Without it, requests have no replica at all.
    First,
}

impl Rank {
    /// The rank of a service's `nth` replica, counting from one, against those of its member's other services.
    pub fn within_member(claim: &Claim, nth: u32) -> Self {
        let pressure = &claim.pressure;
        let exists = nth <= claim.replicas;
        let others_can_do = f64::from(nth - 1) / pressure.work;
        let is_overloaded =
            nth <= pressure.overloaded_below || others_can_do < if exists { 1.0 } else { OVERLOAD_BEGINS };
        let evenness = evenness((nth - 1).saturating_mul(claim.gpus_per_replica), claim);
        let urgency = if nth == 1 && pressure.activity == Activity::Requests {
            Urgency::First
        } else if nth == 1 || is_overloaded {
            Urgency::Overloaded { evenness }
        } else {
            let saved = pressure.saved_by(nth) / f64::from(claim.gpus_per_replica.max(1));
            Urgency::Saves((saved * weight(claim, nth) * 1e6) as u64)
        };
        let is_wanted_by_more_than_flex = pressure.activity != Activity::OnlyFlex;
        Self { is_wanted_by_more_than_flex, is_guaranteed: false, priority: 0, urgency, exists, evenness }
    }

    /// Why it gets no GPU, if `last` is the lowest rank that does.
    pub fn shortfall(self, last: Self) -> Shortfall {
        match self.urgency {
            _ if !self.is_wanted_by_more_than_flex => Shortfall::OnlyFlex,
            _ if last.is_guaranteed => Shortfall::Guarantees,
            _ if last.priority > self.priority => Shortfall::Priority,
            Urgency::NotBorneOut => Shortfall::NotBorneOut,
            Urgency::First | Urgency::Overloaded { .. } => Shortfall::EvenShare,
            Urgency::Saves(_) => Shortfall::WorthMoreElsewhere,
        }
    }
}

/// Favours what exists, so that a move is made only for a clear gain, and is not soon undone.
fn weight(claim: &Claim, nth: u32) -> f64 {
    if nth > claim.replicas {
        PAYBACK_SECONDS / (PAYBACK_SECONDS + claim.pressure.cold_start_seconds)
    } else if nth <= claim.pressure.risen_to {
        MARGIN_WHEN_NEW
    } else {
        MARGIN
    }
}

/// Greater for a replica that comes after fewer GPUs. It stands at the middle of its own.
fn evenness(gpus_before: u32, claim: &Claim) -> i64 {
    -(2 * i64::from(gpus_before) + i64::from(claim.gpus_per_replica))
}

/// Goes through one member's replicas from the best down, and ranks each against those of other members.
pub struct Standing {
    member: Member,
    /// The pool's GPUs, divided by the members that wish for any.
    equal_share: u32,
    placed_gpus: u32,
    guaranteed_gpus: u32,
    /// They are counted after the first replicas, so that a rollout costs no service its only one.
    extra_gpus: u32,
}

impl Standing {
    pub fn new(member: Member, equal_share: u32, extra_gpus: u32) -> Self {
        Self { member, equal_share, extra_gpus, placed_gpus: 0, guaranteed_gpus: 0 }
    }

    pub fn place(&mut self, rank: Rank, claim: &Claim) -> Rank {
        if rank.urgency != Urgency::First {
            let extra = std::mem::take(&mut self.extra_gpus);
            self.placed_gpus = self.placed_gpus.saturating_add(extra);
            self.guaranteed_gpus = self.guaranteed_gpus.saturating_add(extra).min(self.member.guaranteed);
        }
        let evenness = evenness(self.placed_gpus, claim);
        self.placed_gpus = self.placed_gpus.saturating_add(claim.gpus_per_replica);
        let is_guaranteed = claim.gpus_per_replica <= self.member.guaranteed - self.guaranteed_gpus;
        if is_guaranteed {
            self.guaranteed_gpus += claim.gpus_per_replica;
        }
        let urgency = match rank.urgency {
            // Or a member of many small services could take the whole pool.
            Urgency::First if self.placed_gpus > self.equal_share => Urgency::Overloaded { evenness },
            Urgency::First => Urgency::First,
            // A report alone is good for an equal share, and for what nobody else wants.
            _ if self.placed_gpus > self.equal_share && !claim.is_borne_out => Urgency::NotBorneOut,
            Urgency::Overloaded { .. } => Urgency::Overloaded { evenness },
            other => other,
        };
        Rank { is_guaranteed, priority: self.member.priority, urgency, evenness, ..rank }
    }
}
