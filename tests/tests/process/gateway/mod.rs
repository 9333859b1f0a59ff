//! The gateway, in front of real sidecars.

mod errors;
mod faults;
pub mod harness;
mod keys;
mod queue;
mod routes;
mod slots;
