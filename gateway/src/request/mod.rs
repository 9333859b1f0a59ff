//! The stages of a request.
//!
//! [`admit`] runs those before the queue: [`identify`] its key, [`read`] its body, [`resolve`] its services, and reserve
//! its caller's limits. Then [`fallback`] picks a service, [`forward`] queues it there and makes one [`attempt`] for each
//! offer, and [`stream`] passes the answer on. Dropping its [`tab`] settles it. The routes that take no slot are in
//! [`unqueued`].

pub mod admit;
mod attempt;
pub mod fallback;
mod forward;
pub mod identify;
mod read;
pub mod resolve;
pub mod shared;
pub mod stream;
mod tab;
pub mod unqueued;
