//! OpenAI's chat completions.

use http::HeaderMap;
use weir_protocol::error::ApiError;

use crate::api::format::Format;
use crate::api::request::Asked;

pub struct Chat;

impl Format for Chat {
    fn label(&self) -> &'static str {
        "chat"
    }

    fn route(&self) -> &'static str {
        "/v1/chat/completions"
    }

    fn read_request<'a>(&self, _: &HeaderMap, body: &'a [u8]) -> Result<Asked<'a>, ApiError> {
        let (asked, fields) = Asked::of_choices(body)?;
        Ok(Asked { prefix: [fields.text("tools"), fields.text("messages"), None], ..asked })
    }
}
