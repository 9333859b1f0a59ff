//! The loops: the operator's own, the election's, one for Callers and aliases, one for pools, and two for each service.

mod election;
pub mod operator;
mod platform;
mod pools;
mod service;
mod usage;
mod writing;
