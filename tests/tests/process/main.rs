//! The real programs as processes on loopback, with no cluster.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

mod fetch;
mod gpu;
mod harness;
mod launch;
mod metering;
mod queue;
mod server;
#[path = "../support/mod.rs"]
mod support;
