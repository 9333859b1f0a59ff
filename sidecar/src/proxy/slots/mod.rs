//! Who runs and who waits, and what the answers so far were like.

pub mod body_budget;
pub mod history;
pub mod ledger;
mod window;
