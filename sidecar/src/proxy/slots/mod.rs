//! Who runs and who waits, and what the answers so far were like.

pub mod history;
pub mod ledger;
mod window;
