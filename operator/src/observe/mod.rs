//! Reads the cluster, the pods and the gateways. Nothing here writes.

pub mod api_server;
pub mod cache;
pub mod gateways;
mod mounts;
pub mod observer;
mod secret;
mod sockets;
