//! Reads the body of an inference request.

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Incoming;
use sha2::{Digest, Sha256};
use weir_protocol::error::ApiError;
use weir_protocol::pod::MAX_BODY_BYTES;
use weir_relay::api::format::Format;
use weir_relay::api::request::Asked;
use weir_relay::http::memory::Reservation;
use weir_relay::http::socket::CONNECTION_BYTES;
use weir_relay::http::upload;
use weir_scaler::route::{self, Lot, Prefix};

/// Grows the reservation as the body comes, and fails with a 429 if it cannot.
pub async fn body(headers: &mut HeaderMap, body: Incoming, memory: &mut Reservation) -> Result<Bytes, ApiError> {
    let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    // Reserved with the first piece. The connection counts here too, so that no service can take them all.
    let mut overhead = CONNECTION_BYTES + header_bytes;
    upload::read(headers, body, MAX_BODY_BYTES, |bytes| memory.grow(bytes + std::mem::take(&mut overhead))).await
}

/// What the queue needs to know of a request.
/// Its priority is set for each service that it tries.
pub fn summary(format: &dyn Format, asked: &Asked<'_>) -> route::Request {
    let most_output_tokens = asked.most_output_tokens.map(|each| each.saturating_mul(asked.sequences.count()));
    route::Request {
        most_output_tokens: if format.is_all_prefill() { Some(0) } else { most_output_tokens },
        bytes: asked.prompt_bytes,
        streamed: asked.streamed,
        is_flex: asked.is_flex,
        prefix: Prefix::of(asked.prefix.into_iter().flatten().map(str::as_bytes)),
        extra_sequences: asked.sequences.count().saturating_sub(1),
        lot: Lot { conversation: None, own: fastrand::u16(..) },
        ..route::Request::default()
    }
}

/// The same at every gateway, for a conversation with this `opening`.
pub fn lot_of(opening: &str) -> u16 {
    let digest = Sha256::digest(opening);
    u16::from_be_bytes([digest[0], digest[1]])
}
