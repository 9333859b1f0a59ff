//! Scoring pairs of texts.

use crate::api::format::Format;

pub struct Score;

impl Format for Score {
    fn label(&self) -> &'static str {
        "score"
    }

    fn route(&self) -> &'static str {
        "/v1/score"
    }

    fn is_all_prefill(&self) -> bool {
        true
    }
}
