//! The gateway's two ports.

pub mod admin;
pub mod gateway;
mod routes;
