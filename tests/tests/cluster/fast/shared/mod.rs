//! Tests of about a minute or less, which run side by side.

mod admission;
mod children;
mod drain;
mod restarts;
mod scaling;
mod settings;
mod sources;
mod unusual;
mod viewers;
mod waking;
