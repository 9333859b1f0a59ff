//! The gateway's two ports.

pub mod admin;
pub mod gateway;
pub mod origins;
mod routes;
