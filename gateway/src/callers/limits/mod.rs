//! A Caller's limits, over all gateways. Time is passed in.
//!
//! Each gateway keeps its own [`spending`], and tells the others. An [`account`] adds them up. Far from a limit, a
//! gateway decides alone. Near one, it reserves first and then asks the others, so two never take the same room.

pub mod account;
pub mod answers;
pub mod spending;
#[cfg(test)]
mod tests;
