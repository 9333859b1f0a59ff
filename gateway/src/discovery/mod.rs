//! Where the gateway learns of services and their pods.

pub mod cluster;
pub mod file;
mod resource;
pub mod writer;
