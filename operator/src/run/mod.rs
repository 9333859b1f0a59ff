//! The loops: the operator's own, the election's, and one for each service.

mod election;
pub mod operator;
mod service;
mod writing;
