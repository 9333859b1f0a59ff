//! Makes a plan's writes. Each returns an outcome, and none decides anything.

mod call;
mod children;
mod count;
mod events;
mod groups;
pub mod platform;
mod pods;
pub mod records;
mod sides;
pub mod status;
pub mod writes;
