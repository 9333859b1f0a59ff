//! Tells an engine that is stuck from one that is busy, by the progress of its tokens.

use std::sync::Arc;
use std::time::Duration;

use super::pod::Pod;
use super::silence::Awaited;
use crate::proxy::engine::metrics::StepCounter;
use crate::proxy::engine::state::EngineState;
use crate::proxy::slots::ledger::Ledger;

const CHECK_PERIOD: Duration = Duration::from_millis(250);
/// The most silence that one check adds. A later check means that the proxy itself was held up, and saw nothing.
const MAX_SILENCE_PER_CHECK: Duration = Duration::from_secs(1);
/// `launch` ends a stalled engine well within this. Where nothing does, the engine gets another chance.
const VERDICT_LASTS: Duration = Duration::from_secs(60);
/// A warning outlasts the requests that led to it, so that it does not come and go with each client that gives up.
const WARNING_LASTS: Duration = Duration::from_secs(30);

/// The engine's silence since its last progress. It adds up across requests, so clients that give up cannot hide a
/// stall, and it counts only time in which progress would have shown, so a rest cannot cause one.
#[derive(Default)]
struct Watchdog {
    timeout: Duration,
    usual_slot_time: Option<Duration>,
    silence: Duration,
    warns_until: Duration,
    checked: Duration,
    /// The share of its limit that the silence has used. The limit changes with the requests.
    spent: f64,
    /// How long /health has failed with nothing running. That is the only sign that such an engine will ever give.
    failing_idle: Duration,
    stalled_at: Duration,
}

impl Watchdog {
    fn new(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// Returns the engine's next state.
    fn check<W>(&mut self, now: Duration, ledger: &Ledger<W>, state: EngineState, counter: StepCounter) -> EngineState {
        let progressed = ledger.last_progress() > self.checked;
        let awaited = Awaited::of(ledger, self.checked, counter);
        let limit = awaited.map(|awaited| awaited.stall_limit(self.timeout));
        let elapsed = (now - self.checked).min(MAX_SILENCE_PER_CHECK);
        self.checked = now;
        self.failing_idle = match state {
            EngineState::Failing if ledger.in_flight() == 0 => self.failing_idle + elapsed,
            EngineState::Failing if !progressed => self.failing_idle,
            _ => Duration::ZERO,
        };
        self.spent += limit.map_or(0.0, |limit| elapsed.div_duration_f64(limit));
        if let Some(awaited) = awaited {
            self.silence += elapsed;
            if awaited.warning_limit(self.timeout, self.usual_slot_time).is_some_and(|limit| self.silence >= limit) {
                self.warns_until = now + WARNING_LASTS;
            }
        }
        let next = match state {
            EngineState::Starting | EngineState::Down => state,
            EngineState::Stalled if progressed || (limit.is_none() && now > self.stalled_at + VERDICT_LASTS) => {
                EngineState::Up
            }
            _ if progressed => state,
            EngineState::Up | EngineState::Failing if self.spent >= 1.0 || self.failing_idle >= self.timeout => {
                self.stalled_at = now;
                EngineState::Stalled
            }
            // The silence is spent, so that an engine that restarts between two checks begins with none.
            EngineState::Stalled => state,
            _ => return state,
        };
        self.spent = 0.0;
        self.silence = Duration::ZERO;
        self.warns_until = Duration::ZERO;
        next
    }

    fn is_warning(&self) -> bool {
        self.checked < self.warns_until
    }
}

pub async fn watch(pod: Arc<Pod>) {
    let mut watchdog = Watchdog::new(pod.settings().stall_timeout);
    loop {
        tokio::time::sleep(CHECK_PERIOD).await;
        watchdog.timeout = pod.settings().stall_timeout;
        watchdog.usual_slot_time = pod.history.lock().usual_slot_time();
        let now = pod.now();
        let state = pod.engine.state();
        let counter = pod.engine.metrics.step_counter();
        let mut ledger = pod.ledger.lock();
        let next = watchdog.check(now, &ledger, state, counter);
        ledger.set_silent(watchdog.is_warning());
        if next == EngineState::Stalled && state != next {
            ledger.give_up_on_engine(now);
        }
        pod.engine.set_state(next);
    }
}

#[cfg(test)]
mod tests {
    use super::StepCounter::{Absent, Fresh, Stale};
    use super::*;
    use crate::proxy::slots::ledger::Arrival;

    enum Step {
        /// A request starts: whether it is streamed, and its size.
        Start(bool, u32),
        Token(u64),
        Leave(u64),
        SlowClient(u64),
    }
    use Step::*;

    /// The second at which a script of an hour brings a verdict, with a timeout of 64 s.
    fn verdict(mut state: EngineState, counter: StepCounter, script: &[(u64, Step)]) -> Option<u64> {
        let (mut ledger, mut watchdog) = (Ledger::new(9, 0), Watchdog::new(Duration::from_secs(64)));
        (1..3600).find(|&second| {
            let now = Duration::from_secs(second);
            for (_, step) in script.iter().filter(|(at, _)| *at == second) {
                match *step {
                    Start(streamed, body_bytes) => {
                        ledger.arrive(now, Arrival { streamed, body_bytes, ..Arrival::default() }, || ());
                    }
                    Token(id) => ledger.add_generated(now, id, 1),
                    Leave(id) => drop(ledger.leave(now, id)),
                    SlowClient(id) => ledger.set_awaiting_engine(id, false),
                }
            }
            state = watchdog.check(now, &ledger, state, counter);
            state == EngineState::Stalled
        })
    }

    fn assert_verdict(counter: StepCounter, script: &[(u64, Step)], expected: u64) {
        let found = verdict(EngineState::Up, counter, script).unwrap();
        assert!((expected..=expected + 1).contains(&found), "at {found}, not {expected}");
    }

    #[test]
    fn with_no_signal_of_progress_there_is_no_verdict() {
        assert_eq!(verdict(EngineState::Up, Fresh, &[]), None);
        assert_eq!(verdict(EngineState::Up, Fresh, &[(1, Start(true, 0)), (2, Token(1)), (2, SlowClient(1))]), None);
        assert_eq!(verdict(EngineState::Down, Fresh, &[(1, Start(true, 0))]), None);
    }

    #[test]
    fn strong_evidence_gets_one_timeout_and_weak_evidence_ten() {
        assert_verdict(Absent, &[(1, Start(true, 500_000)), (2, Token(1))], 66);
        assert_verdict(Fresh, &[(1, Start(false, 0))], 65);
        assert_verdict(Absent, &[(1, Start(true, 0))], 641);
        assert_verdict(Stale, &[(1, Start(false, 0))], 641);
    }

    #[test]
    fn a_long_prompt_buys_time_even_after_its_client_has_left() {
        assert_verdict(Fresh, &[(1, Start(true, 0)), (1, Start(true, 500_000))], 565);
        assert_verdict(Fresh, &[(1, Start(true, 0)), (1, Start(true, 500_000)), (9, Leave(2))], 565);
        assert_verdict(Fresh, &[(1, Start(true, 0)), (1, Start(true, 500_000)), (9, Leave(2)), (10, Token(1))], 74);
    }

    #[test]
    fn one_unstreamed_request_gets_thirty_timeouts_and_several_get_ten() {
        assert_verdict(Absent, &[(1, Start(false, 0))], 1921);
        assert_verdict(Absent, &[(1, Start(false, 0)), (1, Start(false, 0))], 641);
        assert_verdict(Absent, &[(1, Start(false, 0)), (1, Leave(1)), (1, Start(false, 0))], 641);
    }

    #[test]
    fn a_stream_inherits_only_the_share_of_its_limit_that_an_unstreamed_answer_has_used() {
        assert_verdict(Absent, &[(1, Start(false, 0)), (961, Start(true, 0))], 961 + 320);
    }

    #[test]
    fn a_warning_comes_within_seconds_where_progress_should_have_shown() {
        for (counter, streamed, requests, usual_seconds, expected) in [
            (Fresh, false, 1, None, Some(5)),
            (Absent, true, 2, None, Some(5)),
            (Absent, true, 1, Some(1), None),
            (Absent, false, 2, Some(3), Some(9)),
            (Absent, false, 2, None, Some(64)),
        ] {
            let mut ledger = Ledger::new(9, 0);
            for _ in 0..requests {
                ledger.arrive(Duration::ZERO, Arrival { streamed, ..Arrival::default() }, || ());
            }
            let usual_slot_time = usual_seconds.map(Duration::from_secs);
            let mut watchdog = Watchdog { usual_slot_time, ..Watchdog::new(Duration::from_secs(64)) };
            let warned_at = (1..600).find(|&second| {
                watchdog.check(Duration::from_secs(second), &ledger, EngineState::Up, counter);
                watchdog.is_warning()
            });
            assert_eq!(warned_at, expected, "{requests} requests, streamed: {streamed}");
        }
    }

    #[test]
    fn clients_that_give_up_do_not_hide_a_stall() {
        let script: Vec<_> = (1..9).flat_map(|id| [(id * 100, Start(true, 0)), (id * 100 + 31, Leave(id))]).collect();
        assert_verdict(Fresh, &script, 304);
    }

    #[test]
    fn an_engine_that_restarts_between_two_checks_is_not_judged_by_the_old_one() {
        let (mut ledger, mut watchdog, at) =
            (Ledger::new(1, 0), Watchdog::new(Duration::from_secs(2)), Duration::from_secs);
        ledger.arrive(at(0), Arrival::default(), || ());
        let state = (1..9).fold(EngineState::Up, |state, second| watchdog.check(at(second), &ledger, state, Fresh));
        ledger.leave(at(9), 1);
        assert_eq!(
            [state, watchdog.check(at(9), &ledger, EngineState::Up, Fresh)],
            [EngineState::Stalled, EngineState::Up]
        );
    }

    #[test]
    fn time_in_which_the_proxy_was_held_up_is_not_the_engine_silence() {
        let mut ledger = Ledger::new(1, 0);
        let mut watchdog = Watchdog::new(Duration::from_secs(64));
        ledger.arrive(Duration::ZERO, Arrival::default(), || ());
        for second in [1, 600] {
            assert_eq!(watchdog.check(Duration::from_secs(second), &ledger, EngineState::Up, Fresh), EngineState::Up);
        }
    }

    #[test]
    fn short_spells_of_failing_health_do_not_add_up() {
        let (ledger, mut watchdog) = (Ledger::<()>::new(1, 0), Watchdog::new(Duration::from_secs(64)));
        for second in 1..3600 {
            let state = if second % 100 < 30 { EngineState::Failing } else { EngineState::Up };
            assert_eq!(watchdog.check(Duration::from_secs(second), &ledger, state, Absent), state);
        }
    }

    #[test]
    fn an_engine_whose_health_keeps_failing_is_stalled_unless_it_may_be_working() {
        assert_eq!(verdict(EngineState::Failing, Absent, &[]), Some(64));
        assert!(verdict(EngineState::Failing, Absent, &[(1, Start(false, 0))]).is_some_and(|second| second > 1920));
    }
}
