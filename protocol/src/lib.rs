//! What Weir's programs tell each other. Nothing here does I/O or reads a clock.

pub mod error;
pub mod failure;
pub mod health;
pub mod peak;
pub mod pod;
pub mod report;
pub mod resources;
pub mod source;
pub mod text;
