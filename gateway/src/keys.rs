//! Which API keys a service's sidecars have accepted. The gateway reads no Secret. A request with any other key waits
//! apart until a sidecar has judged it: it can wake one pod, and is no demand.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, StatusCode, Uri};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};
use weir_protocol::error::ApiError;
use weir_protocol::offer::KEY_ROUTE;
use weir_relay::http::upstream::Upstream;

use crate::request::unknown_service;
use crate::service::Service;

/// Past this they are forgotten, and each is checked again.
const MAX_KEYS: usize = 16_384;
/// However short the queue may be, this many can wait for the pod that will check them.
const FEWEST_PLACES: u32 = 16;
pub const CHECK_LIMIT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Keys {
    accepted: Mutex<HashSet<[u8; 32]>>,
    waiting: AtomicU32,
}

struct Waiting<'a>(&'a AtomicU32);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Keys {
    pub fn is_accepted(&self, authorization: &HeaderValue) -> bool {
        self.accepted.lock().contains(&digest(authorization))
    }

    pub fn forget(&self, authorization: &HeaderValue) {
        self.accepted.lock().remove(&digest(authorization));
    }

    /// Requests that have no pod to ask.
    pub fn waiting(&self) -> u32 {
        self.waiting.load(Ordering::Relaxed)
    }

    fn accept(&self, authorization: &HeaderValue) {
        let mut accepted = self.accepted.lock();
        if accepted.len() >= MAX_KEYS {
            accepted.clear();
        }
        accepted.insert(digest(authorization));
    }
}

/// Asks a sidecar, for as long as it takes to find one that answers.
pub async fn verify(service: &Service, authorization: &HeaderValue) -> Result<(), ApiError> {
    while !service.keys.is_accepted(authorization) {
        let Some(pod) = service.any_pod() else {
            await_pod(service).await?;
            continue;
        };
        match timeout(CHECK_LIMIT, ask(&pod, authorization)).await {
            Ok(Some(StatusCode::OK)) => service.keys.accept(authorization),
            Ok(Some(StatusCode::UNAUTHORIZED)) => return Err(ApiError::invalid_key()),
            _ => sleep(RETRY_PAUSE).await,
        }
    }
    Ok(())
}

async fn await_pod(service: &Service) -> Result<(), ApiError> {
    let (ahead, _place) = (service.keys.waiting.fetch_add(1, Ordering::Relaxed), Waiting(&service.keys.waiting));
    if ahead >= service.settings().rules.max_queue.max(FEWEST_PLACES) {
        return Err(ApiError::queue_full());
    } else if ahead == 0 {
        service.queue.wake();
    }
    let mut pods = service.pods.subscribe();
    let changed = pods.wait_for(|pods| pods.as_ref().is_none_or(|pods| !pods.is_empty())).await;
    changed.ok().filter(|pods| pods.is_some()).map(drop).ok_or_else(unknown_service)
}

async fn ask(pod: &Upstream, authorization: &HeaderValue) -> Option<StatusCode> {
    let mut request = Request::default();
    *request.uri_mut() = Uri::from_static(KEY_ROUTE);
    request.headers_mut().insert(AUTHORIZATION, authorization.clone());
    let (head, body) = pod.send(request).await.ok()?.into_parts();
    body.discard().await;
    Some(head.status)
}

fn digest(authorization: &HeaderValue) -> [u8; 32] {
    Sha256::digest(authorization).into()
}
