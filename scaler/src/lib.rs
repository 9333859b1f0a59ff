//! Weir's decisions, as pure functions of observations and the time that they carry.
//!
//! A sidecar's [`Meter`] records what its replica does. The operator's [`Autoscaler`] turns those records into a wish for
//! replicas, and [`share`] divides a pool of GPUs among such wishes. A gateway's [`Dispatcher`](route::Dispatcher) says
//! which request goes to which pod. [`judge`] compares the two revisions of a rollout. None of them imports another. What
//! they have in common is in `speed`.

mod autoscale;
pub mod judge;
mod meter;
pub mod route;
pub mod share;
mod speed;

pub use autoscale::autoscaler::{Autoscaler, Learned};
pub use autoscale::decision::{Decision, Limit};
pub use autoscale::observation::Observation;
pub use autoscale::policy::{Policy, Target};
pub use autoscale::rhythm::WorkRecord;
pub use meter::Meter;
pub use meter::run::{Finish, Run, Start};
pub use speed::costs::Costs;
pub use speed::learner::Learner;
pub use speed::pressure::{Activity, Pressure};
