//! Scoring pairs of texts.

use http::HeaderMap;
use weir_protocol::error::ApiError;

use crate::api::format::Format;
use crate::api::request::Asked;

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

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        Ok(Asked::of_json(body)?.0)
    }
}
