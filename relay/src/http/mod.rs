//! Connections, headers and bodies. Nothing here reads a request or an answer.

pub mod admin;
pub mod body;
mod deadlines;
mod encoding;
mod heap;
pub mod keys;
pub mod lifecycle;
pub mod listener;
pub mod memory;
pub mod message;
pub mod priority;
pub mod socket;
pub mod upload;
pub mod upstream;
pub mod whole;
