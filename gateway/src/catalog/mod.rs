//! What the gateway knows: services, their pods and their queues.

pub mod error;
pub mod listing;
pub mod pod;
mod pods;
mod probe;
pub mod queue;
pub mod service;
pub mod services;
pub mod sidecar;
