//! A model pod.

mod containers;
mod parts;
pub mod template;
mod volumes;
