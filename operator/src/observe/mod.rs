//! Reads the cluster, the pods and the gateways. Nothing here writes.

pub mod api_server;
pub mod cache;
pub mod gateways;
mod nodes;
pub mod observer;
mod pod_events;
mod secret;
mod sockets;
