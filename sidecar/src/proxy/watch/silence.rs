//! How long an engine may show no progress, given what it is running.

use std::time::Duration;

use crate::proxy::engine::metrics::StepCounter;
use crate::proxy::slots::ledger::Ledger;

/// Reading a prompt may show no progress, so each byte of it buys time: about 250 tokens a second.
const PREFILL_ALLOWANCE_PER_BYTE: Duration = Duration::from_millis(1);
/// No silence shorter than this is reported.
const SHORTEST_SUSPICIOUS: Duration = Duration::from_secs(5);
/// Where progress does not show, a silence is suspicious once it has lasted this many usual requests.
const SUSPICIOUS_SLOT_TIMES: u32 = 3;

/// How soon a working engine would show progress. The soonest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Signal {
    /// With each step: a stream has begun, or the engine counts its steps.
    EachStep,
    /// A stream has not begun, or the step counter can no longer be read.
    Late,
    /// Only with a whole answer.
    AtTheEnd,
}

/// The requests that wait on the engine.
#[derive(Clone, Copy, Debug)]
pub struct Awaited {
    signal: Signal,
    /// More than one has gone unanswered since the last progress.
    are_several: bool,
    prefill_allowance: Duration,
}

impl Awaited {
    /// `None` if nothing has been waiting on the engine all the time from `since`.
    pub fn of<W>(ledger: &Ledger<W>, since: Duration, counter: StepCounter) -> Option<Self> {
        let running = || ledger.tasks().map(|(_, task)| task).filter(|task| task.started.is_some());
        // A request that waits for its client says nothing about the engine.
        let awaited = || running().filter(|task| task.awaiting_engine && task.started <= Some(since));
        let signals = awaited().map(|task| match counter {
            _ if task.tokens > 0 => Signal::EachStep,
            StepCounter::Fresh => Signal::EachStep,
            StepCounter::Absent if !task.arrival.streamed => Signal::AtTheEnd,
            StepCounter::Absent | StepCounter::Stale => Signal::Late,
        });
        let abandoned = ledger.abandoned();
        let unread = running().filter(|task| task.tokens == 0).map(|task| task.arrival.body_bytes);
        Some(Self {
            signal: signals.min()?,
            // Flex requests may take far longer than the usual one.
            are_several: abandoned.requests > 0 || awaited().filter(|task| !task.arrival.is_flex).count() > 1,
            prefill_allowance: PREFILL_ALLOWANCE_PER_BYTE * unread.fold(abandoned.longest_bytes, u32::max),
        })
    }

    /// The silence that is a stall. The weaker the evidence, the longer it is.
    pub fn stall_limit(self, timeout: Duration) -> Duration {
        let timeouts = match self.signal {
            Signal::EachStep => 1,
            Signal::AtTheEnd if !self.are_several => 30,
            Signal::Late | Signal::AtTheEnd => 10,
        };
        timeout * timeouts + self.prefill_allowance
    }

    /// The silence that is worth a warning, if any is.
    pub fn warning_limit(self, timeout: Duration, usual_slot_time: Option<Duration>) -> Option<Duration> {
        let usual = usual_slot_time.map(|time| time.saturating_mul(SUSPICIOUS_SLOT_TIMES));
        let limit = match self.signal {
            Signal::EachStep => Duration::ZERO,
            _ if !self.are_several => return None,
            Signal::Late => usual.unwrap_or_default(),
            Signal::AtTheEnd => usual.unwrap_or(timeout),
        };
        Some(limit.max(SHORTEST_SUSPICIOUS) + self.prefill_allowance)
    }
}
