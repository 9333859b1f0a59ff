//! The engine as the proxy knows it: the way to it, its state, and its own metrics under Weir's names.

pub mod adapters;
mod exposition;
pub mod metrics;
mod names;
pub mod state;
pub mod translate;
