//! A model pod.

mod containers;
mod parts;
mod spread;
pub mod template;
mod volumes;
pub mod worker;
