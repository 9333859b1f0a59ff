//! What the ledger takes from the engine's own metrics.

use std::time::Duration;

use super::{Ledger, TaskId};
use crate::proxy::slots::capacity::EngineLoad;
use crate::proxy::slots::unmetered::{Account, Counters, Tokens, Unmetered};

/// A chat template may add this many tokens to a prompt, which has fewer tokens than bytes.
const MOST_TEMPLATE_TOKENS: u64 = 1024;
const MOST_TOKENS_PER_SLOT_SECOND: f64 = 1000.0;

impl<Waker> Ledger<Waker> {
    /// Returns the wakers of the requests that now have room. A scrape that failed tells of no limit.
    pub fn observe_engine(&mut self, now: Duration, engine: EngineLoad) -> Vec<Waker> {
        self.count_slot_time(now);
        // An engine takes requests in their order, so it is the newest that wait.
        let mut sent: Vec<_> = self.tasks().filter_map(|(id, task)| Some((task.started?, id, task.size))).collect();
        sent.sort_unstable_by_key(|&(started, id, _)| (started, id));
        let begun = engine.running.unwrap_or(self.capacity.taken().saturating_sub(engine.waiting));
        let mut slots_before = 0;
        let mut tokens_in_engine = 0;
        for (_, id, size) in sent {
            if slots_before < begun {
                tokens_in_engine += size.tokens;
            } else if slots_before > 0 && engine.waiting > 0 {
                self.restart_run(now, id);
            }
            slots_before += size.slots;
        }
        let first_in_line = self.first_in_line().and_then(|key| self.tasks.get(&key.id));
        let blocked = first_in_line.filter(|_| self.capacity.has_free_slot()).map(|task| task.size);
        self.capacity.observe(now, engine, tokens_in_engine, blocked);
        if self.capacity.is_crowded() {
            self.stop_newest_flex(now);
        }
        self.start_waiting(now)
    }

    /// The request still waits inside the engine, so its time until now is no prefill.
    fn restart_run(&mut self, now: Duration, id: TaskId) {
        let Some(task) = self.tasks.get_mut(&id).filter(|task| task.tokens == 0) else { return };
        let Some(run) = task.run.take() else { return };
        self.meter.discard(now, run);
        task.run = Some(self.meter.start(now, &self.totals, task.starting(id, now)));
        task.wait_in_engine = now.saturating_sub(task.started.unwrap_or(now));
    }

    pub fn wait_in_engine(&self, id: TaskId) -> Duration {
        self.tasks.get(&id).map_or(Duration::ZERO, |task| task.wait_in_engine)
    }

    /// Whether the engine's metrics are worth reading more often.
    pub fn awaits_room(&self, now: Duration) -> bool {
        self.capacity.is_tight(now)
    }

    /// Notes a request's tokens as the engine counts them, before it leaves. It has an `account` if its answer did not
    /// tell them all.
    pub fn count_tokens(&mut self, now: Duration, id: TaskId, counted: Tokens, account: Option<Account>) {
        let Some(task) = self.tasks.get(&id) else { return };
        let Some(started) = task.started else { return };
        self.unmetered.ended(id, counted);
        if let Some(account) = account {
            let slots = u64::from(task.size.slots);
            let most_prompt = (u64::from(task.arrival.body_bytes) + MOST_TEMPLATE_TOKENS) * slots;
            // Some formats tell of the prompt at the start of their stream.
            let prompt = if counted.prompt == 0 { most_prompt } else { 0 };
            let generated = (now.saturating_sub(started).as_secs_f64() * MOST_TOKENS_PER_SLOT_SECOND) as u64 * slots;
            self.unmetered.doubt(account, Tokens { prompt, generated });
        }
    }

    /// Counts the tokens that only the engine's own counters show, and returns them.
    pub fn reconcile(&mut self, now: Duration, tokens: Tokens, is_engine_busy: bool) -> Vec<(Account, Tokens)> {
        let oldest_in_flight = self.tasks.keys().next().copied();
        let mut found =
            self.unmetered.reconcile(Counters { tokens, is_engine_busy, oldest_in_flight, next_id: self.next_id });
        found.retain(|(account, _)| !account.has_made_way);
        for (account, tokens) in &mut found {
            tokens.prompt /= u64::from(account.answers_each);
            self.add_prompt(now, tokens.prompt);
            self.total_generated(now, tokens.generated, false);
        }
        found
    }

    pub fn expect_new_counters(&mut self) {
        self.unmetered = Unmetered::of_new_engine();
    }
}
