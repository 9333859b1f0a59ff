//! Reads the body of an inference request, and the few fields in it that the gateway needs.

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_BODY_BYTES;
use weir_protocol::priority::Priority;
use weir_relay::api::json::field;
use weir_relay::api::prompt;
use weir_relay::http::memory::Reservation;
use weir_relay::http::socket::CONNECTION_BYTES;
use weir_relay::http::upload;
use weir_scaler::route::{self, Prefix};

#[derive(Deserialize)]
pub struct Fields<'a> {
    #[serde(borrow)]
    pub model: Option<&'a RawValue>,
    #[serde(borrow)]
    stream: Option<&'a RawValue>,
    #[serde(borrow)]
    messages: Option<&'a RawValue>,
    #[serde(borrow)]
    prompt: Option<&'a RawValue>,
}

/// Grows the reservation as the body comes, and fails with a 429 if it cannot.
pub async fn body(headers: &HeaderMap, body: Incoming, memory: &mut Reservation) -> Result<Bytes, ApiError> {
    let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    // Reserved with the first piece. The connection counts here too, so that no service can take them all.
    let mut overhead = CONNECTION_BYTES + header_bytes;
    upload::read(body, MAX_BODY_BYTES, |bytes| memory.grow(bytes + std::mem::take(&mut overhead))).await
}

/// What the queue needs to know of a request.
pub fn summary(body: &Bytes, fields: &Fields<'_>, priority: Priority) -> Result<route::Request, ApiError> {
    let text = fields.messages.or(fields.prompt).map_or("", RawValue::get);
    Ok(route::Request {
        handicap: priority.handicap(),
        bytes: prompt::bytes(body),
        streamed: field(fields.stream, "stream", "true or false")? == Some(true),
        prefix: Prefix::of(text.as_bytes()),
    })
}
