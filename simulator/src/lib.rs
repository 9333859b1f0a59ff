//! Replays a trace against modelled replicas. Weir's side is the code that its sidecar, gateway and operator run, and
//! is told nothing that they would not be.

mod contender;
mod engine;
mod fleet;
mod gateway;
mod job;
mod outcome;
mod peers;
mod pool;
mod replica;
mod run;
mod scaler;
mod service;
mod setting;
mod sidecar;
mod sizing;
mod sweep;
mod trace;
mod trial;

pub use contender::{Contender, Routing};
pub use engine::{Engine, mean_work};
pub use outcome::Outcome;
pub use peers::Peer;
pub use pool::{PoolOutcome, Sharing, run_pool};
pub use run::run;
pub use setting::Setting;
pub use sizing::Sizing;
pub use sweep::{Sweep, Tuned, sweep};
pub use trace::{Arrival, span_seconds};
pub use trial::{Trial, TrialEnd};
