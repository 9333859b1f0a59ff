//! Ranking documents by how well they answer a query.

use crate::api::format::Format;

pub struct Rerank;

impl Format for Rerank {
    fn label(&self) -> &'static str {
        "rerank"
    }

    fn route(&self) -> &'static str {
        "/v1/rerank"
    }

    fn is_all_prefill(&self) -> bool {
        true
    }
}
