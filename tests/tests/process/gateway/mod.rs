//! The gateway, in front of real sidecars.

mod faults;
pub mod harness;
mod keys;
mod queue;
mod routes;
mod slots;
