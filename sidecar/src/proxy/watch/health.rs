//! Probes the engine's `/health`, to know whether it is up.

use std::sync::Arc;
use std::time::Duration;

use weir_relay::http::upstream::UpstreamError;

use super::pod::Pod;
use crate::proxy::engine::state::EngineState;

const PROBE_PERIOD: Duration = Duration::from_millis(500);
const PROBE_PERIOD_UNTIL_UP: Duration = Duration::from_millis(200);
/// One bad answer from an engine that is still listening may be a hiccup.
const BAD_ANSWERS_UNTIL_FAILING: u32 = 3;
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// A client waits for this one.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn watch(pod: Arc<Pod>) {
    let mut bad_answers = 0_u32;
    loop {
        let probe = tokio::time::timeout(PROBE_TIMEOUT, is_healthy(&pod)).await;
        let before = pod.engine.state();
        let healthy = matches!(probe, Ok(Ok(true)));
        let refused = matches!(probe, Ok(Err(UpstreamError::Unreachable)));
        // A slow answer is a busy engine, not a dead one.
        let timed_out = probe.is_err();
        if healthy {
            bad_answers = 0;
        } else if !timed_out {
            bad_answers = bad_answers.saturating_add(1);
        }
        let state = match before {
            EngineState::Starting | EngineState::Failing | EngineState::Down if healthy => EngineState::Up,
            EngineState::Up | EngineState::Failing | EngineState::Stalled if refused => EngineState::Down,
            EngineState::Up if bad_answers >= BAD_ANSWERS_UNTIL_FAILING => EngineState::Failing,
            unchanged => unchanged,
        };
        if healthy && matches!(before, EngineState::Starting | EngineState::Down) {
            pod.ledger.lock().forget_outcomes();
            // A new engine has none.
            pod.adapters.iter().for_each(|adapters| adapters.tried.lock().clear());
        }
        pod.engine.set_state(state);
        tokio::time::sleep(if healthy { PROBE_PERIOD } else { PROBE_PERIOD_UNTIL_UP }).await;
    }
}

/// Asks at once, after a request has failed. `None` if the engine does not say.
///
/// A bad answer on top of that failure is no hiccup, so the pod stops taking requests before its queue fails too.
pub async fn check_after_failure(pod: Arc<Pod>) -> Option<bool> {
    let healthy = match tokio::time::timeout(CHECK_TIMEOUT, is_healthy(&pod)).await {
        Ok(Ok(healthy)) => healthy,
        Ok(Err(UpstreamError::Unreachable)) => false,
        Ok(Err(UpstreamError::NoAnswer)) | Err(_) => return None,
    };
    if !healthy && pod.engine.state() == EngineState::Up {
        pod.engine.set_state(EngineState::Failing);
    }
    Some(healthy)
}

async fn is_healthy(pod: &Pod) -> Result<bool, UpstreamError> {
    let (head, body) = pod.engine.upstream.get("/health").await?.into_parts();
    body.discard().await;
    Ok(head.status.is_success())
}
