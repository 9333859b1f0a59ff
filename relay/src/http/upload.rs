//! Reads request bodies, within a limit for each and one for all that are held.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout, timeout_at};
use weir_protocol::error::ApiError;

use super::encoding;

/// A body must grow by this much within each such time, so that a trickle holds no memory.
const STEP_BYTES: usize = 16 << 10;
const STEP_LIMIT: Duration = Duration::from_secs(30);
const UPLOAD_LIMIT: Duration = Duration::from_mins(5);
const DISCARD_LIMIT: Duration = Duration::from_secs(1);
/// Editors on Windows put it before the JSON in a file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

struct Deadline {
    at: Instant,
    latest: Instant,
    /// The size of the body when `at` was last moved.
    bytes: usize,
}

impl Deadline {
    fn new(now: Instant) -> Self {
        Self { at: now + STEP_LIMIT, latest: now + UPLOAD_LIMIT, bytes: 0 }
    }

    fn note(&mut self, bytes: usize, now: impl FnOnce() -> Instant) {
        if bytes >= self.bytes + STEP_BYTES {
            self.bytes = bytes;
            self.at = (now() + STEP_LIMIT).min(self.latest);
        }
    }
}

/// Returns the body uncompressed. `reserve` is asked for each piece, and says whether all the bodies that are held may
/// grow by so many bytes.
pub async fn read(
    headers: &mut HeaderMap,
    mut body: Incoming,
    max_bytes: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, ApiError> {
    let read = collect(&mut body, max_bytes, &mut reserve).await;
    if read.as_ref().is_err_and(|error| matches!(error.status, 413 | 429)) {
        // Most clients read no answer until they have sent everything, and would see only a broken pipe.
        let mut rest = Limited::new(body, max_bytes.saturating_mul(4));
        let _ = timeout(DISCARD_LIMIT, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
    }
    let body = match headers.remove(CONTENT_ENCODING) {
        Some(encoding) => encoding::decode(&encoding, read?, max_bytes, reserve).await?,
        None => read?,
    };
    Ok(if body.starts_with(BYTE_ORDER_MARK) { body.slice(BYTE_ORDER_MARK.len()..) } else { body })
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
    let mut deadline = Deadline::new(Instant::now());
    while !body.is_end_stream() {
        let frame = timeout_at(deadline.at, body.frame()).await;
        let frame = frame.map_err(|_| ApiError::new(408, "body_timeout", "The request body came too slowly."))?;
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
        deadline.note(bytes.len(), Instant::now);
    }
    bytes.shrink_to_fit();
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trickle_ends_soon_however_much_came_first_and_any_upload_ends_at_last() {
        let start = Instant::now();
        let ends_after = |bytes_per_second: usize| {
            let mut deadline = Deadline::new(start);
            (0..).find(|&second| {
                let now = start + Duration::from_secs(second);
                deadline.note((1 << 20) + second as usize * bytes_per_second, || now);
                now >= deadline.at
            })
        };
        assert_eq!([1, 1000].map(ends_after), [Some(30), Some(300)]);
    }
}
