//! Weir's decisions, as pure functions of observations and the time that they carry.
//!
//! A sidecar's [`Meter`] notes what its replica does. The operator's [`Autoscaler`] turns those notes into a count.
//! A gateway's [`Dispatcher`](dispatch::Dispatcher) says which request goes to which pod. [`simulate`] runs all three
//! against a trace.

mod attainment;
mod backlog;
mod costs;
mod demand;
pub mod dispatch;
mod fading;
mod holds;
mod meter;
mod need;
mod observation;
mod pace;
mod policy;
pub mod simulate;

pub use costs::Costs;
pub use meter::{Finish, Meter, Run};
pub use observation::Observation;
pub use policy::{Autoscaler, Decision, Learned, Limit, Policy, Target};
