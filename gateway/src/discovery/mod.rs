//! Where the gateway learns of services, their pods, callers, aliases and other gateways.

pub mod cluster;
pub mod file;
mod own_namespace;
mod resource;
mod specs;
pub mod writer;
