//! What the tests and the demo run beside Weir: a fake engine, a stand-in for the hub, and a client that sends load.

pub mod authority;
mod batch;
pub mod client;
pub mod engine;
pub mod mirror;
pub mod numbered;
pub mod tally;
pub mod usage;
