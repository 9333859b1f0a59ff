//! Whether the engine is up.

use std::sync::Arc;
use std::time::Duration;

use weir_relay::http::upstream::UpstreamError;

use super::state::Proxy;

const PROBE_PERIOD: Duration = Duration::from_millis(500);
const PROBE_PERIOD_UNTIL_UP: Duration = Duration::from_millis(200);
/// One bad answer from an engine that is still listening may be a hiccup.
const BAD_ANSWERS_UNTIL_FAILING: u32 = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// `Starting` until the first healthy answer. An engine that is `Up` or `Failing` can stall. It is then up again when
/// it makes progress, or by way of `Down` when it restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineState {
    Starting,
    Up,
    /// It listens, and says that it is unhealthy.
    Failing,
    Stalled,
    /// It has stopped listening, and may be loading again.
    Down,
}

pub async fn watch(proxy: Arc<Proxy>) {
    let mut bad_answers = 0;
    loop {
        let probe = tokio::time::timeout(PROBE_TIMEOUT, is_healthy(&proxy)).await;
        let before = *proxy.engine_state.borrow();
        let healthy = matches!(probe, Ok(Ok(true)));
        let refused = matches!(probe, Ok(Err(UpstreamError::Unreachable)));
        // A slow answer is a busy engine, not a dead one.
        bad_answers = if healthy { 0 } else { u32::saturating_add(bad_answers, probe.is_ok().into()) };
        let state = match before {
            EngineState::Starting | EngineState::Failing | EngineState::Down if healthy => EngineState::Up,
            EngineState::Up | EngineState::Failing | EngineState::Stalled if refused => EngineState::Down,
            EngineState::Up if bad_answers >= BAD_ANSWERS_UNTIL_FAILING => EngineState::Failing,
            unchanged => unchanged,
        };
        proxy.set_engine_state(state);
        tokio::time::sleep(if healthy { PROBE_PERIOD } else { PROBE_PERIOD_UNTIL_UP }).await;
    }
}

async fn is_healthy(proxy: &Proxy) -> Result<bool, UpstreamError> {
    let (head, body) = proxy.engine.get("/health").await?.into_parts();
    body.discard().await;
    Ok(head.status.is_success())
}
