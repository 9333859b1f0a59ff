//! How fast a replica is: the estimates that metering, routing and autoscaling share.

pub mod backlog;
pub mod costs;
pub mod fading;
pub mod learner;
pub mod pace;
pub mod sums;
