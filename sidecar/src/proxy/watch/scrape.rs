//! Scrapes the engine's own metrics.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use tokio::time::{sleep, timeout};
use weir_relay::http::upstream::Upstream;

use super::pod::Pod;
use crate::proxy::config::args::EngineKind;

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 4 << 20;

pub async fn watch(pod: Arc<Pod>, kind: EngineKind) {
    loop {
        if let Ok(Some(text)) = timeout(TIMEOUT, scrape(&pod.engine.upstream)).await {
            let has_stepped = pod.engine.metrics.record(text, kind);
            if has_stepped {
                pod.ledger.lock().note_progress(pod.now());
            }
        }
        sleep(PERIOD).await;
    }
}

/// As much of the body as came: the lines before a break are still good.
async fn scrape(engine: &Upstream) -> Option<Bytes> {
    let response = engine.get("/metrics").await.ok().filter(|response| response.status().is_success())?;
    let mut body = Limited::new(response.into_body(), MAX_BYTES);
    let mut text = Vec::new();
    while let Some(Ok(frame)) = body.frame().await {
        text.extend(frame.into_data().unwrap_or_default());
    }
    Some(text.into())
}
