//! How a program stops without cutting a request.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// Endpoints take a moment to drop the pod, so it listens until requests have stopped coming for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(3);
/// A client that has the pod's own address may never stop.
const LONGEST_LISTENING: Duration = Duration::from_secs(15);

/// Only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Unready, but still taking the requests that were routed here. Answers close their connection.
    Draining,
    /// No longer listening. Requests in flight run to their end.
    Closing,
    Drained,
}

pub struct Lifecycle(watch::Sender<Phase>);

impl Default for Lifecycle {
    fn default() -> Self {
        Self(watch::Sender::new(Phase::Serving))
    }
}

impl Lifecycle {
    /// Goes through every phase. `quiet_for` tells how long ago the last request came.
    pub async fn drain(&self, quiet_for: impl Fn() -> Duration) {
        self.advance(Phase::Draining);
        let await_quiet = async {
            let mut left = Some(QUIET_PERIOD);
            while let Some(time) = left {
                sleep(time).await;
                left = QUIET_PERIOD.checked_sub(quiet_for());
            }
        };
        let _ = timeout(LONGEST_LISTENING, await_quiet).await;
        self.advance(Phase::Closing);
        self.reached(Phase::Drained).await;
    }

    pub fn phase(&self) -> Phase {
        *self.0.borrow()
    }

    pub fn advance(&self, phase: Phase) {
        if phase > self.phase() {
            tracing::info!(?phase, "shutting down");
            self.0.send_replace(phase);
        }
    }

    pub async fn reached(&self, phase: Phase) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|&current| current >= phase).await;
    }
}
