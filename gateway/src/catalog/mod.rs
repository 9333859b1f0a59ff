//! What the gateway knows: services, their pods, their queues, and the memory that waiting requests share.

pub mod error;
pub mod listing;
pub mod memory;
pub mod pod;
mod pods;
mod probe;
pub mod queue;
pub mod service;
pub mod services;
pub mod sidecar;
