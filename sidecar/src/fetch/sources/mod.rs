//! The places that a model is downloaded from. Each lists the model's files.

pub mod bucket;
pub mod hub;
mod login;
pub mod registry;
mod stores;
mod wanted;
pub mod web;

pub use wanted::Wanted;
