//! Weir's decisions, as pure functions of observations and the time that they carry.
//!
//! A sidecar's [`Meter`] records what its replica does. The operator's [`Autoscaler`] turns those records into a count.
//! A gateway's [`Dispatcher`](route::Dispatcher) says which request goes to which pod. [`judge`] compares the two
//! revisions of a rollout. None of them imports another. What they share is in `speed`.

mod autoscale;
pub mod judge;
mod meter;
pub mod route;
mod speed;

pub use autoscale::autoscaler::{Autoscaler, Learned};
pub use autoscale::decision::{Decision, Limit};
pub use autoscale::observation::Observation;
pub use autoscale::policy::{Policy, Target};
pub use meter::Meter;
pub use meter::run::{Finish, Run};
pub use speed::costs::Costs;
pub use speed::learner::Learner;
