//! Weir on a real cluster, as `scripts/test.sh` sets it up. Each test has a namespace of its own.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

mod admission;
mod chaos;
mod chart;
mod children;
mod control_plane;
mod demo;
mod disruption;
mod drain;
mod engines;
mod faults;
mod gateway;
mod gitops;
mod harness;
mod hpa;
mod learning;
mod metrics_api;
mod monitoring;
mod packaging;
mod page;
mod plugin;
mod prometheus;
mod rollouts;
mod scaling;
mod scope;
mod sources;
mod status;
#[path = "../support/mod.rs"]
mod support;
