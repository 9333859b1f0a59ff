//! Weir on a real cluster, as `scripts/test.sh` sets it up. Each test has a namespace of its own, and its folder says
//! when it runs.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

mod fast;
mod harness;
mod slow;
#[path = "../support/mod.rs"]
mod support;
