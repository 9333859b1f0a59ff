//! Weir's scaling policy: pure functions of observations and the time that they carry.
//!
//! [`Demand`] turns load reports into replicas' worth of work. [`decide`] turns that into a count.

mod demand;
mod policy;

pub use demand::{Demand, Need, Observation};
pub use policy::{Decision, History, Limit, Policy, decide};
