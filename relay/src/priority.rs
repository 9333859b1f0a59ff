//! A request's place in the queue.

use std::time::Duration;

use clap::ValueEnum;
use http::{HeaderMap, HeaderName};
use weir_protocol::error::ApiError;

const HEADER: HeaderName = HeaderName::from_static("weir-priority");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

impl Priority {
    /// A header above `highest` gets `highest`.
    pub fn of_request(headers: &HeaderMap, highest: Self) -> Result<Self, ApiError> {
        let asked = headers
            .get(HEADER)
            .map_or(Ok(Self::Normal), |value| Self::from_str(value.to_str().unwrap_or_default(), true));
        asked
            .map(|asked| asked.min(highest))
            .map_err(|_| ApiError::invalid("Weir-Priority must be low, normal or high."))
    }

    /// How much later than its arrival a request stands in the queue. It is overtaken only by those that come within
    /// 30 s a level after it, so none starves.
    pub fn handicap(self) -> Duration {
        Duration::from_secs(30) * (Self::High as u32 - self as u32)
    }
}
