//! OpenAI's embeddings.

use crate::api::format::Format;

pub struct Embeddings;

impl Format for Embeddings {
    fn label(&self) -> &'static str {
        "embedding"
    }

    fn route(&self) -> &'static str {
        "/v1/embeddings"
    }

    fn is_all_prefill(&self) -> bool {
        true
    }
}
