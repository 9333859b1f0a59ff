//! Replays a trace against modelled replicas. Weir's side is the code that its sidecar, gateway and operator run, and
//! is told nothing that they would not be.

mod contender;
mod engine;
mod fleet;
mod gateway;
mod outcome;
mod peers;
mod replica;
mod run;
mod setting;
mod sidecar;
mod sweep;
mod trace;
mod trial;

pub use contender::{Contender, Routing};
pub use engine::{Engine, mean_work};
pub use outcome::Outcome;
pub use peers::Peer;
pub use run::run;
pub use setting::Setting;
pub use sweep::{Sweep, Tuned, sweep};
pub use trace::{Arrival, span_seconds};
pub use trial::{Trial, TrialEnd};
