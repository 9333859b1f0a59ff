//! Ranking documents by how well they answer a query.

use http::HeaderMap;
use weir_protocol::error::ApiError;

use crate::api::format::Format;
use crate::api::request::Asked;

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

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        Ok(Asked::of_json(body)?.0)
    }
}
