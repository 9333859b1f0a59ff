//! Builds the objects that a resource owns. Nothing here has a client.

pub mod budget;
pub mod deployment;
mod engines;
pub mod hpa;
pub mod meta;
pub mod network_policy;
pub mod pod;
pub mod service;
pub mod settings;
