//! Weir on a real cluster, as `scripts/test.sh` sets it up. Each test has a namespace of its own.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

mod admission;
mod chart;
mod children;
mod demo;
mod engines;
mod faults;
mod gateway;
mod harness;
mod hpa;
mod learning;
mod metrics_api;
mod monitoring;
mod scaling;
mod sources;
mod status;
#[path = "../support/mod.rs"]
#[allow(dead_code, reason = "the process tests use the rest")]
mod support;
