//! What every format is read into.

use weir_simulator::Arrival;

const MAX_TOKENS: u32 = 100_000_000;

/// One request, with the line of the file that it came from.
pub struct Row {
    pub line: u64,
    pub arrival: Arrival,
    pub blocks: Vec<u64>,
    pub service: Option<String>,
}

/// A count of tokens, if the number can be one.
pub fn tokens(count: f64) -> Option<u32> {
    ((0.0..=MAX_TOKENS.into()).contains(&count) && count.fract() == 0.0).then_some(count as u32)
}
