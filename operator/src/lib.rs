//! `weir-operator`: runs, grades and scales every InferenceService.
//!
//! Each folder imports only those after it: `run`, `serve`, `act`, `observe`, `decide`, `build`, `model`.

mod act;
mod build;
mod decide;
pub mod model;
mod observe;
mod run;
pub mod serve;
#[cfg(test)]
mod testing;

pub use run::operator::main;
