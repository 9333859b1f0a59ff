//! The gateway, in front of real sidecars.

mod faults;
pub mod harness;
mod queue;
mod routes;
