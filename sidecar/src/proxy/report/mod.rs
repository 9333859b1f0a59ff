//! What the proxy says about its pod: the verdict, the load report, JSON views and Prometheus series.

mod grade;
pub mod load;
pub mod metrics;
pub mod views;
