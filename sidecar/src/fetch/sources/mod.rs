//! The places that a model is downloaded from. Each lists the model's files.

pub mod hub;
pub mod web;
