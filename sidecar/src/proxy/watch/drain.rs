//! How a pod goes without cutting a request.

use std::time::Duration;

use weir_relay::http::lifecycle::Phase;

use super::pod::Pod;
use crate::proxy::engine::state::EngineState;

const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// Long enough for another operator to take the lead.
const COLLECTION_LIMIT: Duration = Duration::from_secs(20);

/// Stops taking requests once they have stopped coming, and waits for those in flight.
pub async fn run(pod: &Pod) {
    let quiet_for = || pod.now().saturating_sub(pod.ledger.lock().last_arrival());
    pod.lifecycle.drain(quiet_for).await;
}

/// Waits until the engine can be stopped with no loss.
pub async fn await_engine_unneeded(pod: &Pod) {
    while needs_engine(pod) {
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

/// Waits until the operator has stored the last usage. The pod holds its GPUs meanwhile, so not for long.
pub async fn await_collection(pod: &Pod) {
    pod.usage.lock().close();
    let deadline = pod.now() + COLLECTION_LIMIT;
    while pod.usage.lock().awaits_collection(pod.now()) {
        if pod.now() > deadline {
            return tracing::warn!("no operator has collected the last usage, which is lost");
        }
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

fn needs_engine(pod: &Pod) -> bool {
    if pod.lifecycle.phase() == Phase::Drained {
        return false;
    }
    match pod.engine.state() {
        EngineState::Up => true,
        // Its /health may fail while its streams go on.
        EngineState::Starting | EngineState::Failing | EngineState::Down => pod.ledger.lock().in_flight() > 0,
        EngineState::Stalled => false,
    }
}
