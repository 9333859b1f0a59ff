//! What the autoscaler answers.

use crate::speed::pressure::Pressure;

/// A replica count, and the reasons for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    pub limit: Option<Limit>,
    /// One sentence with its numbers, when the count changes.
    pub why: Option<String>,
    /// For a pool that cannot give every service its count.
    pub pressure: Pressure,
}

/// What keeps the count from following the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The load asks for more than the maximum.
    Maximum,
    /// A replica's load is unknown, so none may go.
    StaleData,
}
