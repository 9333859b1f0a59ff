//! The API that clients speak: its routes, and what its bodies and events say.

pub mod answer;
pub mod errors;
pub mod events;
pub mod json;
pub mod keep_alive;
pub mod prompt;
pub mod request;
pub mod routes;
mod token_event;
