//! How the ledger divides the pod among callers: its next slot, and its time.

use std::time::Duration;

use weir_protocol::offer::Used;

use super::{Ledger, QueueKey, TaskId};

impl<Waker> Ledger<Waker> {
    /// Each gateway is fair among the requests that it holds. Only here do those of all gateways meet.
    pub(super) fn first_in_line(&self) -> Option<QueueKey> {
        let mut waiting = self.waiting.keys().copied();
        if !self.fairness.has_several_callers() {
            return waiting.next();
        }
        waiting.min_by_key(|key| self.tasks.get(&key.id).map(|task| self.fairness.position(task.arrival.share.caller)))
    }

    /// Whether the request is next in line, and its caller's only one.
    pub fn is_next_and_quiet(&self, id: TaskId) -> bool {
        let is_quiet = self.tasks.get(&id).is_some_and(|task| self.fairness.is_quiet(task.arrival.share.caller));
        is_quiet && self.first_in_line().is_some_and(|key| key.id == id)
    }

    /// Records what a request has used, before it leaves. If the engine has not told of its prompt, the estimate counts.
    pub fn settle(&mut self, id: TaskId, used: Used) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let prompt = if used.prompt > 0 { used.prompt } else { (task.size.tokens - task.tokens) as u32 };
        if let Some(charge) = task.charge.take() {
            self.fairness.settle(charge, Used { prompt, ..used });
        }
    }

    /// A running request's part of the pod's time. The parts of all add up to the time in which any ran.
    pub fn seconds_taken(&mut self, now: Duration, id: TaskId) -> f64 {
        self.count_slot_time(now);
        let task = self.tasks.get(&id);
        task.map_or(0.0, |task| (self.seconds_per_slot - task.seconds_per_slot_before) * f64::from(task.size.slots))
    }
}
