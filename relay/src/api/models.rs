//! OpenAI's list of models.

use http::Response;
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use weir_protocol::error::ApiError;

use crate::http::body::AnswerBody;
use crate::http::message::json_response;

const MAX_LIST_BYTES: usize = 1 << 20;

pub fn entry(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": "weir"})
}

pub fn list<'a>(ids: impl IntoIterator<Item = &'a str>) -> Response<AnswerBody> {
    json_response(&json!({"object": "list", "data": ids.into_iter().map(entry).collect::<Value>()}))
}

/// The answer for one model, from the answer that lists them all. An error is passed on.
pub async fn pick(listed: Response<AnswerBody>, id: &str) -> Result<Response<AnswerBody>, ApiError> {
    if !listed.status().is_success() {
        return Ok(listed);
    }
    let body = Limited::new(listed.into_body(), MAX_LIST_BYTES).collect().await.ok();
    let list: Value = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()).unwrap_or_default();
    let model = list["data"].as_array().into_iter().flatten().find(|model| model["id"] == id);
    model
        .map(json_response)
        .ok_or_else(|| ApiError::new(404, "model_not_found", "No such model. /v1/models lists them."))
}
