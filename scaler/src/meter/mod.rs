//! What a sidecar records of each request, so that the replica's speed and latency can be learned.

pub mod run;

use std::ops::Add;
use std::time::Duration;

use weir_protocol::delays::PREFILL_ALLOWANCE;
use weir_protocol::evidence::{Evidence, Stretch};
use weir_protocol::report::Totals;

use crate::speed::backlog::{ASSUMED_SECONDS_PER_BYTE, Backlog, Prompt};
use crate::speed::pace::Pace;
use crate::speed::sums::Sums;
use run::{Counters, Finish, Run, Stage};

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
}

impl Meter {
    /// The prefill speed, once it is known.
    pub fn seconds_per_byte(&self) -> Option<f64> {
        self.pace.map(|pace| pace.seconds_per_byte)
    }

    /// The prefill that a new request would wait for.
    pub fn seconds_ahead(&self, now: Duration) -> f64 {
        self.backlog.seconds_ahead(now)
    }

    /// Records that a request has got a slot. `waited` is its time in any queue.
    pub fn start(
        &mut self,
        now: Duration,
        totals: &Totals,
        id: u64,
        bytes: u32,
        streamed: bool,
        waited: Duration,
    ) -> Run {
        let began = self.counters(now, totals);
        let seconds_per_byte = self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        let prompt = Prompt { id, streamed, bytes, seconds_per_byte };
        let stage = if streamed {
            Stage::Prefill { waited }
        } else {
            self.read_bytes += u64::from(bytes);
            let prefill = Duration::try_from_secs_f64(self.seconds_ahead(now) + prompt.seconds()).unwrap_or_default();
            Stage::Unstreamed { first_token: waited + prefill }
        };
        self.backlog.add(now, prompt);
        Run { id, bytes, stage, began }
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
        self.record_delay(totals, waited + now.saturating_sub(run.began.at), run.bytes);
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
            Stage::Unstreamed { first_token } => self.record_delay(totals, first_token, run.bytes),
            Stage::Prefill { waited } => {
                self.record_delay(totals, waited + now.saturating_sub(run.began.at), run.bytes);
            }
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
        totals.measured += 1;
        totals.measured_bytes += u64::from(run.bytes);
        totals.measured_prompt_tokens += u64::from(finish.prompt_tokens);
        totals.measured_output_tokens += u64::from(finish.output_tokens);
        let began = run.began;
        let ended = self.counters(now, totals);
        let stretches: &[Stretch] = match run.stage {
            Stage::Decode { prefill } if finish.live => {
                let steps = f64::from(finish.output_tokens.saturating_sub(1));
                let tokens = (ended.tokens.saturating_sub(began.tokens) as f64).max(steps);
                &[prefill, began.until(ended, steps, tokens)]
            }
            // Unstreamed tokens are counted in lumps. The mean number of requests beside this one is steadier.
            Stage::Unstreamed { .. } => {
                let steps = f64::from(finish.output_tokens);
                let micros = now.saturating_sub(began.at).as_micros().max(1) as f64;
                let mean_running = (ended.slot_micros.saturating_sub(began.slot_micros) as f64 / micros).max(1.0);
                &[began.until(ended, steps, steps * mean_running)]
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
        let read_bytes = self.read_bytes as f64 - self.backlog.unstreamed_bytes_ahead(at);
        Counters { at, read_bytes, tokens: totals.generated_tokens, slot_micros: totals.slot_micros }
    }

    fn record_delay(&self, totals: &mut Totals, first_token: Duration, bytes: u32) {
        let own_prefill = f64::from(bytes) * self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE);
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
            let run = meter.start(now, &totals, 1, 0, false, Duration::ZERO);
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
