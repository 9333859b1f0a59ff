//! The gateway, in front of real sidecars.

mod aliases;
mod callers;
mod errors;
mod fairness;
mod faults;
mod flex;
pub mod harness;
mod keys;
mod limits;
mod queue;
mod routes;
mod slots;
mod trail;
