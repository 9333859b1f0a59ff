//! Has a sidecar judge a key that the gateway has not seen.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tokio::time::{sleep, timeout};
use weir_protocol::error::ApiError;

use super::keys::AcceptedKeys;
use crate::catalog::pod::Pod;
use crate::catalog::service::Service;
use crate::catalog::sidecar;

/// The time that one sidecar has for one key.
pub const CHECK_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What came of asking one sidecar about a key.
enum Verdict {
    Accepted,
    Rejected,
    /// It accepts a request with no key as well.
    ChecksNoKeys,
}

/// Waits for a usable pod and asks it, for as long as it takes to get an answer.
pub async fn verify(
    keys: &AcceptedKeys,
    service: &Service,
    authorization: &HeaderValue,
    is_flex: bool,
) -> Result<(), ApiError> {
    while !keys.allow(service, Some(authorization)) {
        let Some(pod) = service.use_any_pod() else {
            service.wait_unverified(is_flex).await?;
            continue;
        };
        if !verify_at(keys, service, &pod, authorization).await? {
            sleep(RETRY_PAUSE).await;
        }
    }
    Ok(())
}

/// Asks one pod, once. Returns whether it accepted the key, and fails if it rejected it.
pub async fn verify_at(
    keys: &AcceptedKeys,
    service: &Service,
    pod: &Arc<Pod>,
    authorization: &HeaderValue,
) -> Result<bool, ApiError> {
    let Some(epoch) = service.key_epoch() else { return Ok(true) };
    match timeout(CHECK_LIMIT, ask(pod, authorization)).await.ok().flatten() {
        Some(Verdict::Accepted) => {
            keys.insert(service, epoch, authorization);
            Ok(true)
        }
        Some(Verdict::Rejected) => Err(ApiError::invalid_key()),
        Some(Verdict::ChecksNoKeys) => {
            service.note_open_pod(pod);
            Ok(false)
        }
        None => Ok(false),
    }
}

async fn ask(pod: &Pod, authorization: &HeaderValue) -> Option<Verdict> {
    if !sidecar::accepts(&pod.upstream, Some(authorization)).await? {
        return Some(Verdict::Rejected);
    }
    // The sidecar may have been opened or restarted since its last probe, and would then accept anything.
    let checks_keys = sidecar::checks_keys(&pod.upstream).await?;
    Some(if checks_keys { Verdict::Accepted } else { Verdict::ChecksNoKeys })
}
