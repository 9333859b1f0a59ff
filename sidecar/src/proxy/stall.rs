//! Tells an engine that is stuck from one that is busy, by the progress of its tokens.

use std::sync::Arc;
use std::time::Duration;

use super::engine::EngineState;
use super::ledger::Task;
use super::state::Proxy;

const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// Reading a prompt may show no progress, so each byte of it buys time: about 250 tokens a second.
const PREFILL_ALLOWANCE_PER_BYTE: Duration = Duration::from_millis(1);
/// A stream that has not begun, on an engine with no counters, is weak evidence. It gets this many timeouts.
const UNBEGUN_STREAM_TIMEOUTS: u32 = 10;
/// The kubelet restarts a stalled engine well within this. Where nothing does, the engine gets another chance.
const VERDICT_LASTS: Duration = Duration::from_secs(60);

/// How long an engine may show no progress, or `None` if nothing that it runs would show any.
///
/// `counting` is whether the engine publishes a counter that moves with each step.
pub fn silence_limit<'a>(tasks: impl Iterator<Item = &'a Task>, counting: bool, timeout: Duration) -> Option<Duration> {
    let (mut timeouts, mut unread_bytes) = (None, 0);
    // A request that waits for its client says nothing about the engine.
    for task in tasks.filter(|task| task.started.is_some() && task.awaiting_engine) {
        if counting || task.tokens > 0 {
            timeouts = Some(1);
        } else if task.arrival.streamed {
            timeouts = timeouts.or(Some(UNBEGUN_STREAM_TIMEOUTS));
        }
        if task.tokens == 0 {
            unread_bytes = task.arrival.body_bytes.max(unread_bytes);
        }
    }
    Some(timeout * timeouts? + PREFILL_ALLOWANCE_PER_BYTE * unread_bytes)
}

pub async fn watch(proxy: Arc<Proxy>, timeout: Duration) {
    let mut stalled_at = Duration::ZERO;
    loop {
        tokio::time::sleep(CHECK_PERIOD).await;
        let (now, state, counting) = (proxy.now(), *proxy.engine_state.borrow(), proxy.engine_metrics.is_counting());
        let mut ledger = proxy.ledger.lock();
        let limit = silence_limit(ledger.tasks().map(|(_, task)| task), counting, timeout);
        let silent = limit.is_some_and(|limit| now > ledger.last_progress() + limit);
        match state {
            EngineState::Up if silent => {
                stalled_at = now;
                ledger.give_up_on_engine(now);
                proxy.set_engine_state(EngineState::Stalled);
            }
            EngineState::Stalled
                if ledger.last_progress() > stalled_at || (!silent && now > stalled_at + VERDICT_LASTS) =>
            {
                proxy.set_engine_state(EngineState::Up);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::ledger::Arrival;

    fn task(streamed: bool, tokens: u64, body_bytes: u32) -> Task {
        let arrival = Arrival { streamed, body_bytes, ..Arrival::default() };
        Task { arrival, arrived: Duration::ZERO, started: Some(Duration::ZERO), tokens, awaiting_engine: true }
    }

    fn limit(tasks: &[Task], counting: bool) -> Option<u64> {
        silence_limit(tasks.iter(), counting, Duration::from_secs(60)).map(|limit| limit.as_secs())
    }

    #[test]
    fn with_no_signal_of_progress_there_is_no_verdict() {
        assert_eq!(limit(&[], true), None);
        assert_eq!(limit(&[task(false, 0, 0)], false), None);
        assert_eq!(limit(&[Task { awaiting_engine: false, ..task(true, 5, 0) }], true), None);
        assert_eq!(limit(&[Task { started: None, ..task(true, 0, 0) }], true), None);
    }

    #[test]
    fn a_begun_stream_or_a_counter_is_held_to_the_timeout_and_a_long_prompt_buys_time() {
        assert_eq!(limit(&[task(true, 5, 500_000)], false), Some(60));
        assert_eq!(limit(&[task(false, 0, 0)], true), Some(60));
        assert_eq!(limit(&[task(true, 0, 0)], false), Some(600));
        assert_eq!(limit(&[task(true, 5, 0), task(true, 0, 500_000)], false), Some(560));
    }
}
