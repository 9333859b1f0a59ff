//! Turns what was observed of a service into a plan. Nothing here has a client or a clock. Start at `service.rs`.

pub mod aliases;
pub mod callers;
mod canary;
mod children;
mod claim;
mod count;
mod groups;
mod health;
mod learned;
mod moves;
mod pins;
pub mod pools;
mod queues;
mod rates;
mod reports;
mod retry;
mod revisions;
mod rollout;
mod running;
mod scaler;
mod schedules;
pub mod service;
mod settings;
mod startup;
mod status;
#[cfg(test)]
mod tests;
mod trial;
pub mod usage;
mod write_log;
