//! The APIs that clients speak: their routes, and what their bodies and events say.

pub mod answer;
mod choices;
pub mod conversation;
pub mod errors;
pub mod events;
pub mod format;
pub mod formats;
pub mod json;
pub mod keep_alive;
pub mod models;
pub mod prompt;
pub mod request;
pub mod routes;
mod token_event;
pub mod used;
