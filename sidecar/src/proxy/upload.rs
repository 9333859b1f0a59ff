//! Reads request bodies, within a limit for each and one for all that are held.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use weir_protocol::error::ApiError;

/// The longest pause within one body.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const DISCARD_LIMIT: Duration = Duration::from_secs(1);

pub struct Uploads {
    max_body_bytes: usize,
    room: Semaphore,
}

impl Uploads {
    pub fn new(max_body_bytes: usize, max_held_bytes: usize) -> Self {
        Self { max_body_bytes, room: Semaphore::new(max_held_bytes.clamp(max_body_bytes, Semaphore::MAX_PERMITS)) }
    }

    /// The body counts against the shared limit until its permit is dropped.
    pub async fn read(&self, mut body: Incoming) -> Result<(Bytes, SemaphorePermit<'_>), ApiError> {
        let read = self.collect(&mut body).await;
        if read.as_ref().is_err_and(|error| matches!(error.status, 413 | 429)) {
            // Most clients read no answer until they have sent everything, and would see only a broken pipe.
            let mut rest = Limited::new(body, self.max_body_bytes.saturating_mul(4));
            let _ = tokio::time::timeout(DISCARD_LIMIT, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
        }
        read
    }

    async fn collect(&self, body: &mut Incoming) -> Result<(Bytes, SemaphorePermit<'_>), ApiError> {
        if body.size_hint().lower() > self.max_body_bytes as u64 {
            return Err(ApiError::body_too_large(self.max_body_bytes));
        }
        let mut held = self.take_room(0)?;
        let mut bytes = Vec::new();
        while !body.is_end_stream() {
            let frame = tokio::time::timeout(SILENCE_LIMIT, body.frame()).await;
            let frame = frame.map_err(|_| ApiError::new(408, "body_timeout", "The request body stopped arriving."))?;
            let Some(frame) = frame else { break };
            let data = frame
                .map_err(|_| ApiError::invalid("The request body was cut short."))?
                .into_data()
                .unwrap_or_default();
            if bytes.len() + data.len() > self.max_body_bytes {
                return Err(ApiError::body_too_large(self.max_body_bytes));
            }
            held.merge(self.take_room(data.len())?);
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.into(), held))
    }

    fn take_room(&self, bytes: usize) -> Result<SemaphorePermit<'_>, ApiError> {
        let permit = u32::try_from(bytes).ok().and_then(|bytes| self.room.try_acquire_many(bytes).ok());
        permit.ok_or_else(|| {
            ApiError::new(429, "queue_full", "The queue holds as many bytes as it may. Try again shortly.")
        })
    }
}
