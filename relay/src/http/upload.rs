//! Reads request bodies, within a limit for each and one for all that are held.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use weir_protocol::error::ApiError;

/// The longest pause within one body.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const DISCARD_LIMIT: Duration = Duration::from_secs(1);

/// `reserve` is asked for each piece, and says whether all the bodies that are held may grow by so many bytes.
pub async fn read(mut body: Incoming, max_bytes: usize, reserve: impl FnMut(usize) -> bool) -> Result<Bytes, ApiError> {
    let read = collect(&mut body, max_bytes, reserve).await;
    if read.as_ref().is_err_and(|error| matches!(error.status, 413 | 429)) {
        // Most clients read no answer until they have sent everything, and would see only a broken pipe.
        let mut rest = Limited::new(body, max_bytes.saturating_mul(4));
        let _ = tokio::time::timeout(DISCARD_LIMIT, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
    }
    read
}

async fn collect(
    body: &mut Incoming,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, ApiError> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(ApiError::body_too_large(max_bytes));
    }
    let mut bytes = Vec::new();
    while !body.is_end_stream() {
        let frame = tokio::time::timeout(SILENCE_LIMIT, body.frame()).await;
        let frame = frame.map_err(|_| ApiError::new(408, "body_timeout", "The request body stopped arriving."))?;
        let Some(frame) = frame else { break };
        let data =
            frame.map_err(|_| ApiError::invalid("The request body was cut short."))?.into_data().unwrap_or_default();
        if bytes.len() + data.len() > max_bytes {
            return Err(ApiError::body_too_large(max_bytes));
        }
        if !reserve(data.len()) {
            return Err(ApiError::no_room());
        }
        bytes.extend_from_slice(&data);
    }
    bytes.shrink_to_fit();
    Ok(bytes.into())
}
