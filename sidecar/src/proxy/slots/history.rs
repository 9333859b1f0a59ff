//! What recent answers were like: their means, and the timings of the last few.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use weir_protocol::report::Statistics;
use weir_relay::api::answer::Outcome;

use super::ledger::{Load, TaskId};

/// Each answer counts this much less than the next, so the means follow about the last twenty.
const KEPT: f64 = 0.95;
const RECENT_REQUESTS: usize = 1024;

/// How one request spent its time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timings {
    pub queue_wait: Duration,
    /// Unknown for an unstreamed answer from an engine that does not tell. `generation` then includes it.
    pub prefill: Option<Duration>,
    pub generation: Duration,
    pub prompt_tokens: Option<u32>,
    /// The prompt tokens that the engine had to read, and did not find in a cache.
    pub prefilled_tokens: Option<u32>,
    pub generated_tokens: u32,
}

impl Timings {
    /// The first token comes out of the prefill.
    fn tokens_after_prefill(&self) -> f64 {
        self.generated_tokens.saturating_sub(self.prefill.is_some().into()).into()
    }

    pub fn tokens_per_second(&self) -> f64 {
        Ratio { amount: self.tokens_after_prefill(), per: self.generation.as_secs_f64() }.value().unwrap_or(0.0)
    }
}

/// A request that has ended.
pub struct Ended {
    pub id: TaskId,
    /// The `id` in the engine's answer.
    pub answer_id: Option<Box<str>>,
    pub caller: Arc<str>,
    pub is_all_prefill: bool,
    pub outcome: Outcome,
    pub timings: Timings,
}

#[derive(Clone, Copy, Default)]
struct Ratio {
    amount: f64,
    per: f64,
}

impl Ratio {
    fn add(&mut self, amount: f64, per: f64) {
        *self = Self { amount: self.amount * KEPT + amount, per: self.per * KEPT + per };
    }

    fn value(self) -> Option<f64> {
        (self.per >= 1e-6).then(|| self.amount / self.per)
    }
}

#[derive(Default)]
pub struct History {
    recent: VecDeque<Ended>,
    slot_seconds: Ratio,
    output_tokens: Ratio,
    generation_rate: Ratio,
    prefill_rate: Ratio,
}

impl History {
    /// Keeps an ended request. A probe stays out of the means: its short answers would make the replica look fast.
    pub fn record(&mut self, ended: Ended, is_probe: bool) {
        let timings = &ended.timings;
        let generated = timings.generated_tokens > 0;
        if !is_probe && ended.outcome.is_finish() && (generated || ended.is_all_prefill) {
            self.slot_seconds.add((timings.prefill.unwrap_or_default() + timings.generation).as_secs_f64(), 1.0);
            if generated {
                self.output_tokens.add(timings.generated_tokens.into(), 1.0);
                self.generation_rate.add(timings.tokens_after_prefill(), timings.generation.as_secs_f64());
            }
            if let Some((tokens, prefill)) = timings.prefilled_tokens.zip(timings.prefill) {
                self.prefill_rate.add(tokens.into(), prefill.as_secs_f64());
            }
        }
        if self.recent.len() == RECENT_REQUESTS {
            self.recent.pop_front();
        }
        self.recent.push_back(ended);
    }

    pub fn find(&self, id: &str) -> Option<&Ended> {
        let number = id.parse().ok();
        self.recent.iter().rev().find(|ended| Some(ended.id) == number || ended.answer_id.as_deref() == Some(id))
    }

    /// How long this many prompt tokens take here, as far as is known.
    pub fn likely_prefill(&self, tokens: u32) -> Option<Duration> {
        Duration::try_from_secs_f64(f64::from(tokens) / self.prefill_rate.value()?).ok()
    }

    /// How long a request holds its slot, as far as is known.
    pub fn usual_slot_time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.slot_seconds.value()?).ok()
    }

    pub fn statistics(&self, load: &Load) -> Statistics {
        // With every slot taken, one frees each mean time divided by the slots.
        let answers_ahead = f64::from(load.queued + 1) / f64::from(load.usable_slots);
        let wait = if load.running < load.usable_slots && load.queued == 0 {
            Some(0.0)
        } else {
            self.slot_seconds.value().map(|mean| mean * answers_ahead)
        };
        Statistics {
            mean_generation_seconds: self.slot_seconds.value(),
            mean_output_tokens: self.output_tokens.value(),
            request_tokens_per_second: self.generation_rate.value(),
            prefill_tokens_per_second: self.prefill_rate.value(),
            expected_wait_seconds: wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(id: TaskId, outcome: Outcome, generated_tokens: u32) -> Ended {
        let (prefill, generation) = (Some(Duration::from_secs(1)), Duration::from_secs(4));
        let timings =
            Timings { prefill, generation, prefilled_tokens: Some(500), generated_tokens, ..Timings::default() };
        Ended {
            id,
            answer_id: Some(format!("chat-{id}").into()),
            caller: "a".into(),
            is_all_prefill: false,
            outcome,
            timings,
        }
    }

    #[test]
    fn failed_empty_and_probe_answers_are_left_out_of_the_means() {
        let mut history = History::default();
        history.record(ended(1, Outcome::Stop, 101), false);
        history.record(ended(2, Outcome::Error, 9), false);
        history.record(ended(3, Outcome::Cancelled, 9), false);
        history.record(ended(4, Outcome::Stop, 0), false);
        history.record(ended(5, Outcome::Stop, 9), true);
        let expected = Statistics {
            mean_generation_seconds: Some(5.0),
            mean_output_tokens: Some(101.0),
            request_tokens_per_second: Some(25.0),
            prefill_tokens_per_second: Some(500.0),
            expected_wait_seconds: Some(10.0),
        };
        assert_eq!(history.statistics(&Load { usable_slots: 2, running: 2, queued: 3, ..Load::default() }), expected);
    }

    #[test]
    fn recent_answers_weigh_more_and_only_recent_ones_are_kept() {
        let mut history = History::default();
        (0..2000).for_each(|id| history.record(ended(id, Outcome::Length, if id < 1900 { 1000 } else { 10 }), false));
        let mean = history.statistics(&Load { usable_slots: 1, ..Load::default() }).mean_output_tokens.unwrap();
        assert!((10.0..20.0).contains(&mean), "{mean}");
        assert_eq!(
            ["975", "976", "chat-1999"].map(|id| history.find(id).map(|ended| ended.id)),
            [None, Some(976), Some(1999)]
        );
    }
}
