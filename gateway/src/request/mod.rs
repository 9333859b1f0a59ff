//! The stages of a request.
//!
//! [`admit`] runs those before the queue: [`identify`] its key, [`read`] its body, and [`resolve`] its service. Then
//! [`forward`] queues it and makes one [`attempt`] for each offer, and [`stream`] passes the answer on. The routes that
//! take no slot are in [`unqueued`].

pub mod admit;
mod attempt;
pub mod forward;
mod identify;
mod read;
pub mod resolve;
pub mod shared;
pub mod stream;
pub mod unqueued;
