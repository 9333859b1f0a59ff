//! The proxy's two ports, and the way of one request from its client to the engine and back.

pub mod admin;
mod flex;
mod forward;
mod grpc;
mod routes;
pub mod state;
mod stream;
mod ticket;
mod unstreamed;
