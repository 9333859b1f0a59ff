//! How many replicas a service should have.
//!
//! The `autoscaler` takes each `observation` through three steps. `demand` prices the traffic in replicas, `need` adds
//! the headroom that `attainment` calls for and what the `rhythm` foretells, and the `stabilizer` decides when the count
//! may fall.

mod attainment;
pub mod autoscaler;
pub mod decision;
mod demand;
mod history;
mod need;
pub mod observation;
pub mod policy;
pub mod rhythm;
mod spikes;
mod stabilizer;
mod strain;
