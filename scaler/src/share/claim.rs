//! What a pool is told, and what it answers.

use std::time::Duration;

use crate::speed::pressure::Pressure;

/// A tenant of a pool. It may have many services.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub priority: i32,
    /// In GPUs.
    pub guaranteed: u32,
}

/// What one service has, and wishes for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claim {
    /// Its place among the members.
    pub member: usize,
    pub gpus_per_replica: u32,
    /// Those that are starting included.
    pub replicas: u32,
    pub wanted: u32,
    /// Those of its pods that are draining.
    pub leaving_gpus: u32,
    /// Those of pods beyond its count that stay for now, such as a rollout's. They count against its member's share.
    pub extra_gpus: u32,
    pub pressure: Pressure,
    /// Whether a gateway has lately seen its requests wait. The pressure itself rests on the tenant's own pods.
    pub is_borne_out: bool,
}

impl Claim {
    /// A wait at a gateway bears a claim out for this long.
    pub const WAIT_COUNTS_FOR: Duration = Duration::from_mins(15);

    pub fn held_gpus(&self) -> u32 {
        self.replicas
            .saturating_mul(self.gpus_per_replica)
            .saturating_add(self.leaving_gpus)
            .saturating_add(self.extra_gpus)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allotment {
    pub replicas: u32,
    /// Those of them that have their GPUs, or can have them now. The rest wait for other pods to drain.
    pub may_run: u32,
    /// Why it gets no more, if it wishes for more.
    pub shortfall: Option<Shortfall>,
}

/// What stands between a service and its next replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    /// It would not fit even if no other service had a GPU.
    TooLarge,
    OnlyFlex,
    Guarantees,
    Priority,
    /// Its member has an equal share, and no gateway has seen its requests wait.
    NotBorneOut,
    /// Others need the GPUs as badly, and hold no more.
    EvenShare,
    /// The GPUs save more late requests elsewhere.
    WorthMoreElsewhere,
}
