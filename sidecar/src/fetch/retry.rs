//! When to try a download's request again.

use std::time::Duration;

use tokio::sync::watch;
use weir_protocol::download::{Download, Pause};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

/// Tries that bring no new byte, before giving up so that status shows why. The kubelet then starts the fetch again.
const FRUITLESS_TRIES: u32 = 2;
/// Once the server has sent something, or has asked for patience.
const HOPEFUL_TRIES: u32 = 8;
/// It doubles with each fruitless try.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Why one try failed, and whether to make another.
pub struct TryError {
    failure: Failure,
    is_retryable: bool,
    /// How long the server wants to be left alone.
    retry_after: Option<Duration>,
}

impl TryError {
    pub fn permanent(failure: Failure) -> Self {
        Self { is_retryable: false, ..failure.into() }
    }

    pub fn after(failure: Failure, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..failure.into() }
    }
}

impl From<Failure> for TryError {
    fn from(failure: Failure) -> Self {
        Self { is_retryable: failure.reason == Reason::DownloadFailed, failure, retry_after: None }
    }
}

/// Tries for as long as that may help.
pub async fn retry<T>(
    progress: &watch::Sender<Download>,
    mut attempt: impl AsyncFnMut() -> Result<T, TryError>,
) -> Result<T, Failure> {
    let mut furthest = progress.borrow().received_bytes;
    let mut fruitless = 0;
    loop {
        let TryError { failure, is_retryable, retry_after } = match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let received = progress.borrow().received_bytes;
        fruitless = if received > furthest { 0 } else { fruitless + 1 };
        furthest = furthest.max(received);
        let tries = if furthest > 0 || retry_after.is_some() { HOPEFUL_TRIES } else { FRUITLESS_TRIES };
        if !is_retryable || fruitless >= tries {
            return Err(failure);
        }
        let pause = retry_after.unwrap_or_default().clamp(RETRY_PAUSE * (1 << fruitless), LONGEST_PAUSE);
        tracing::warn!(bytes = received, seconds = pause.as_secs(), "trying again: {}", failure.message);
        progress.send_modify(|it| it.pause = Some(retry_after.map_or(Pause::Retry, |_| Pause::RateLimit)));
        tokio::time::sleep(pause).await;
        progress.send_modify(|it| it.pause = None);
    }
}
