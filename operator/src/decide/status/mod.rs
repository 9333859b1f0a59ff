//! Builds a resource's status, and says whether it is worth a write.

pub mod compose;
mod conditions;
mod figures;
pub mod findings;
pub mod revisions;
pub mod snapshot;
pub mod throttle;
