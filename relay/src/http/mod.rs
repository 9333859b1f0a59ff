//! Connections, headers and bodies. Nothing here reads a request or an answer.

pub mod lifecycle;
pub mod listener;
pub mod message;
pub mod priority;
pub mod upload;
pub mod upstream;
pub mod whole;
