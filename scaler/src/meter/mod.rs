//! What a sidecar records of each request, so that the replica's speed and latency can be learned.

mod pacing;
pub mod run;

use std::ops::Add;
use std::time::Duration;

use weir_protocol::delays::PREFILL_ALLOWANCE;
use weir_protocol::evidence::{Evidence, Stretch};
use weir_protocol::report::Totals;
use weir_protocol::settings::TokenTarget;

use crate::speed::backlog::{ASSUMED_SECONDS_PER_BYTE, Backlog, Prompt};
use crate::speed::flex;
use crate::speed::pace::Pace;
use crate::speed::sums::Sums;
use pacing::Pacing;
use run::{Counters, Finish, Run, Stage, Start};

/// The replica's own fit follows about this many answers.
const MEMORY_ANSWERS: f64 = 300.0;
/// A lone answer counts as at most this many times as slow as expected. Its client may have been slow to read.
const MOST_SLOWDOWN: f64 = 3.0;
const REFIT_PERIOD: Duration = Duration::from_secs(1);

/// The measurements of one replica.
///
/// Each method takes the replica's totals, with `generated_tokens` and `slot_micros` up to date, and adds to them.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    backlog: Backlog,
    /// A stream's prompt counts at its first token, and any other at its start, less what the backlog holds of it.
    read_bytes: u64,
    /// The streams that are past their first token.
    decoding: u32,
    last_first_token: Counters,
    evidence: Sums<12>,
    pace: Option<Pace>,
    refit_at: Duration,
    last_answer_was_slow: bool,
    pacing: Option<Pacing>,
}

impl Meter {
    /// The prefill speed, once it is known.
    pub fn seconds_per_byte(&self) -> Option<f64> {
        self.pace.map(|pace| pace.seconds_per_byte)
    }

    /// The prefill that a new ordinary request would wait for.
    pub fn seconds_ahead(&self, now: Duration) -> f64 {
        self.backlog.ordinary_seconds_ahead(now)
    }

    /// Whether a flex request may start beside the requests that have `taken` some of these slots.
    pub fn has_room_for_flex(&self, now: Duration, slots: u32, taken: u32) -> bool {
        let is_paced = self.pacing.and_then(|pacing| pacing.flex_limit()).is_some_and(|limit| taken >= limit);
        !is_paced && flex::has_room(slots, taken, self.backlog.seconds_ahead(now))
    }

    /// A flex request whose prompt would hold up a new ordinary request.
    pub fn flex_in_the_way(&self, now: Duration) -> Option<u64> {
        self.backlog.flex_ahead(now).find(|&(_, seconds)| seconds > flex::TOLERATED_SECONDS).map(|(id, _)| id)
    }

    /// A new target starts again from all of the replica's `slots`.
    pub fn set_token_target(&mut self, target: Option<TokenTarget>, slots: u32) {
        if self.pacing.map(|pacing| pacing.target) != target {
            self.pacing = target.map(|target| Pacing::new(target, slots));
        }
    }

    /// How many requests may run at once, if the time between tokens limits that.
    pub fn slot_limit(&self) -> Option<u32> {
        self.pacing?.limit()
    }

    /// Records that a request has got a slot.
    pub fn start(&mut self, now: Duration, totals: &Totals, start: Start) -> Run {
        let Start { id, bytes, streamed, is_flex, waited } = start;
        let began = self.counters(now, totals);
        let seconds_per_byte = self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        let prompt = Prompt { id, streamed, is_flex, bytes, seconds_per_byte };
        let stage = if streamed {
            Stage::Prefill { waited }
        } else {
            self.read_bytes += u64::from(bytes);
            let seconds = self.backlog.seconds_ahead(now) + prompt.seconds();
            Stage::Unstreamed { waited, prefill: Duration::try_from_secs_f64(seconds).unwrap_or_default() }
        };
        self.backlog.add(now, prompt);
        Run { id, bytes, is_flex, stage, began }
    }

    /// Records a stream's first token. Any further call does nothing.
    pub fn first_token(&mut self, now: Duration, totals: &mut Totals, run: &mut Run) {
        let Stage::Prefill { waited } = run.stage else { return };
        self.backlog.read(now, run.id);
        self.read_bytes += u64::from(run.bytes);
        // Prompts are read one at a time, so this one began when the one before it ended.
        let began = if self.last_first_token.at > run.began.at { self.last_first_token } else { run.began };
        let counters = self.counters(now, totals);
        let tokens = (counters.tokens.saturating_sub(began.tokens) as f64).max(1.0);
        let steps = (tokens / f64::from(self.decoding.max(1))).max(1.0);
        self.record_delay(totals, waited + now.saturating_sub(run.began.at), run);
        self.decoding += 1;
        self.last_first_token = counters;
        run.stage = Stage::Decode { prefill: began.until(counters, steps, tokens) };
        run.began = counters;
    }

    /// Records that a request has left its slot. `finish` is `None` if its answer did not run to the end.
    pub fn end(&mut self, now: Duration, totals: &mut Totals, run: Run, finish: Option<Finish>) {
        match finish {
            Some(_) => self.backlog.read(now, run.id),
            None => self.backlog.withdraw(now, run.id),
        }
        match run.stage {
            Stage::Unstreamed { waited, prefill } => self.record_delay(totals, waited + prefill, &run),
            Stage::Prefill { waited } => self.record_delay(totals, waited + now.saturating_sub(run.began.at), &run),
            Stage::Decode { .. } => self.decoding -= 1,
        }
        if let Some(finish) = finish {
            self.record_answer(now, totals, run, finish);
        }
    }

    /// Records that the engine has answered a request with an error. It has read no prompt, and nothing was on time.
    pub fn discard(&mut self, now: Duration, run: Run) {
        self.backlog.withdraw(now, run.id);
        match run.stage {
            Stage::Unstreamed { .. } => self.read_bytes -= u64::from(run.bytes),
            Stage::Prefill { .. } => {}
            Stage::Decode { .. } => self.decoding -= 1,
        }
    }

    fn record_answer(&mut self, now: Duration, totals: &mut Totals, run: Run, finish: Finish) {
        let began = run.began;
        let ended = self.counters(now, totals);
        if !run.is_flex {
            totals.measured += 1;
            totals.measured_bytes += u64::from(run.bytes);
            totals.measured_prompt_tokens += u64::from(finish.prompt_tokens);
            totals.measured_output_tokens += u64::from(finish.output_tokens);
            self.record_token_pace(run, finish, ended);
        }
        let stretches: &[Stretch] = match run.stage {
            Stage::Decode { prefill } if finish.live => {
                let steps = f64::from(finish.output_tokens.saturating_sub(1));
                let tokens = (ended.tokens.saturating_sub(began.tokens) as f64).max(steps);
                &[prefill, began.until(ended, steps, tokens)]
            }
            // Unstreamed tokens are counted in lumps. The mean number of requests beside this one is steadier.
            Stage::Unstreamed { .. } => {
                let steps = f64::from(finish.output_tokens);
                &[began.until(ended, steps, steps * began.mean_running_until(ended))]
            }
            Stage::Decode { .. } | Stage::Prefill { .. } => return,
        };
        let evidence = self.evidence_of(stretches);
        totals.evidence = totals.evidence.combine(evidence, f64::add);
        self.evidence.add(evidence.sums(), 1.0, MEMORY_ANSWERS);
        if now >= self.refit_at {
            self.pace = Pace::fit(&Evidence::from_sums(self.evidence.get()));
            self.refit_at = now + REFIT_PERIOD;
        }
    }

    fn record_token_pace(&mut self, run: Run, finish: Finish, ended: Counters) {
        let Some(pacing) = self.pacing.as_mut().filter(|_| finish.output_tokens > 1) else { return };
        let first_token_at = match run.stage {
            Stage::Decode { .. } if finish.live => run.began.at,
            Stage::Unstreamed { prefill, .. } => run.began.at + prefill,
            Stage::Decode { .. } | Stage::Prefill { .. } => return,
        };
        let seconds = ended.at.saturating_sub(first_token_at).as_secs_f64();
        pacing.observe(
            seconds / f64::from(finish.output_tokens - 1),
            run.began.mean_running_until(ended),
            ended.flex_slot_micros > run.began.flex_slot_micros,
        );
    }

    fn evidence_of(&mut self, stretches: &[Stretch]) -> Evidence {
        let is_borne_out = std::mem::take(&mut self.last_answer_was_slow);
        let mut evidence = Evidence::default();
        for &stretch in stretches {
            let longest = self.pace.map_or(f64::MAX, |pace| pace.expected_seconds(stretch) * MOST_SLOWDOWN);
            self.last_answer_was_slow |= stretch.seconds > longest;
            let seconds = if is_borne_out { stretch.seconds } else { stretch.seconds.min(longest) };
            evidence = evidence.combine(Evidence::of(Stretch { seconds, ..stretch }), f64::add);
        }
        evidence
    }

    fn counters(&self, at: Duration, totals: &Totals) -> Counters {
        // A stream's prompt counts only at its first token. Reckoned by the clock, it would feed the fit its own pace.
        let read_bytes = self.read_bytes as f64 - self.backlog.unstreamed_bytes_ahead(at);
        Counters {
            at,
            read_bytes,
            tokens: totals.generated_tokens,
            flex_slot_micros: totals.flex_slot_micros,
            slot_micros: totals.slot_micros,
        }
    }

    fn record_delay(&self, totals: &mut Totals, first_token: Duration, run: &Run) {
        if run.is_flex {
            return;
        }
        let own_prefill = f64::from(run.bytes) * self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        totals.delays.add(first_token.as_secs_f64() - PREFILL_ALLOWANCE * own_prefill);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that are recorded for unstreamed answers of 100 tokens which take so long, one after another.
    fn recorded(seconds: [u64; 7]) -> [f64; 7] {
        let mut meter = Meter::default();
        let mut now = Duration::ZERO;
        seconds.map(|seconds| {
            let mut totals = Totals::default();
            let run = meter.start(now, &totals, Start::default());
            now += Duration::from_secs(seconds);
            meter.end(now, &mut totals, run, Some(Finish { prompt_tokens: 0, output_tokens: 100, live: true }));
            totals.evidence.0[1][3].round()
        })
    }

    #[test]
    fn one_very_slow_answer_is_not_believed_and_the_next_is() {
        assert_eq!(recorded([2, 2, 2, 3600, 2, 2, 2]), [2.0, 2.0, 2.0, 6.0, 2.0, 2.0, 2.0]);
        assert_eq!(recorded([2, 2, 2, 2, 60, 60, 60]), [2.0, 2.0, 2.0, 2.0, 6.0, 60.0, 60.0]);
    }
}
