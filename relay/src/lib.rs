//! What the sidecar and the gateway share: taking requests, passing them on, and reading the answers.

pub mod answer;
pub mod events;
pub mod json;
pub mod lifecycle;
pub mod listener;
pub mod message;
pub mod priority;
pub mod upload;
pub mod upstream;
pub mod whole;
