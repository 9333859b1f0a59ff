//! Reads the cluster, the pods and the gateways. Nothing here writes.

pub mod api_server;
pub mod cache;
pub mod gateways;
pub mod json;
mod nodes;
pub mod observer;
pub mod platform;
mod pod_events;
mod secret;
mod sockets;
pub mod usage;
