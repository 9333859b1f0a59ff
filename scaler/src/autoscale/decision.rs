//! What the autoscaler answers.

/// A replica count, and the reasons for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub replicas: u32,
    pub limit: Option<Limit>,
    /// One sentence with its numbers, when the count changes.
    pub why: Option<String>,
}

/// What keeps the count from following the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The load asks for more than the maximum.
    Maximum,
    /// A replica's load is unknown, so none may go.
    StaleData,
}
