//! What `launch` tells the proxy and asks of it. Only an answer counts: silence never says that the engine is stalled.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::control::{self, Order};

const ASK_PERIOD: Duration = Duration::from_millis(500);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// The way to the proxy, if there is one. Each message has its own connection, so a proxy may restart at any time.
pub struct ProxyLink {
    pub socket: Option<PathBuf>,
}

impl ProxyLink {
    /// Tells the proxy that the engine is a new one. A proxy that is not listening yet has no verdict to forget.
    pub async fn announce_launch(&self) {
        if let Some(socket) = &self.socket {
            let _ = timeout(ANSWER_LIMIT, control::send(socket, Order::Launching)).await;
        }
    }

    /// How long the engine has been stalled, if the proxy answers that it is.
    pub async fn stalled_for(&self) -> Option<Duration> {
        let answer = timeout(ANSWER_LIMIT, control::ask_stall(self.socket.as_ref()?)).await;
        answer.ok()?.ok()?
    }

    /// Waits until the engine has been stalled for `limit` without a break.
    pub async fn await_stall(&self, limit: Duration) {
        let mut timer = StallTimer::default();
        loop {
            sleep(ASK_PERIOD).await;
            let answer = self.stalled_for().await;
            if timer.note(Instant::now(), answer).is_some_and(|confirmed| confirmed >= limit) {
                return;
            }
        }
    }
}

/// The length of a stall, counted only while the proxy keeps confirming it. A proxy that hangs sees no progress either.
#[derive(Default)]
struct StallTimer {
    first_confirmed: Option<Instant>,
}

impl StallTimer {
    /// Takes one answer, and returns the confirmed length. The proxy's own figure shows a break between two answers.
    fn note(&mut self, now: Instant, stalled_for: Option<Duration>) -> Option<Duration> {
        let Some(stalled_for) = stalled_for else {
            self.first_confirmed = None;
            return None;
        };
        let first_confirmed = *self.first_confirmed.get_or_insert(now);
        Some(stalled_for.min(now - first_confirmed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The confirmed seconds after each answer, with one answer every ten seconds.
    fn confirmed<const N: usize>(answers: [Option<u64>; N]) -> [Option<u64>; N] {
        let mut timer = StallTimer::default();
        let mut now = Instant::now();
        answers.map(|seconds| {
            now += Duration::from_secs(10);
            timer.note(now, seconds.map(Duration::from_secs)).map(|time| time.as_secs())
        })
    }

    #[test]
    fn a_stall_is_counted_from_the_first_answer_that_tells_of_it() {
        assert_eq!(confirmed([None, Some(1), Some(11), Some(21)]), [None, Some(0), Some(10), Some(20)]);
    }

    #[test]
    fn a_silent_proxy_starts_the_count_again() {
        assert_eq!(confirmed([Some(1), None, Some(21), Some(31)]), [Some(0), None, Some(0), Some(10)]);
    }

    #[test]
    fn progress_between_two_answers_starts_the_count_again() {
        assert_eq!(confirmed([Some(1), Some(11), Some(2)]), [Some(0), Some(10), Some(2)]);
    }
}
