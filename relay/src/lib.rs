//! What the sidecar and the gateway share: taking requests, passing them on, and reading the answers.

pub mod api;
pub mod http;
