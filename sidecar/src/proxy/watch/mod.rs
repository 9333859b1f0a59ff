//! The tasks that keep the proxy's picture of its pod up to date, and that picture.

pub mod adapters;
pub mod drain;
pub mod health;
pub mod orders;
pub mod pod;
pub mod sample;
pub mod scrape;
mod silence;
pub mod stall;
