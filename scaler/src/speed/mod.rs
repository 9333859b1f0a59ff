//! How fast a replica is: the estimates that metering, routing and autoscaling share.

pub mod backlog;
pub mod costs;
pub mod fading;
pub mod flex;
pub mod learner;
pub mod pace;
pub mod pressure;
pub mod sums;
