//! Who runs and who waits, and what the answers so far were like.

pub mod capacity;
pub mod history;
pub mod ledger;
pub mod unmetered;
pub mod usage;
mod window;
