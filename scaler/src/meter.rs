//! What a sidecar notes of each request, so that the replica's pace and punctuality can be learned.

use std::time::Duration;

use weir_protocol::delays::PREFILL_ALLOWANCE;
use weir_protocol::evidence::{Evidence, Stretch};
use weir_protocol::report::Totals;

use crate::backlog::{ASSUMED_SECONDS_PER_BYTE, Backlog, Prompt};
use crate::pace::Pace;

/// The replica's own fit follows about the last 500 stretches.
const KEPT: f64 = 0.998;
const REFIT_PERIOD: Duration = Duration::from_secs(1);

/// The replica's counters at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    at: Duration,
    read_bytes: f64,
    tokens: u64,
    slot_micros: u64,
}

impl Mark {
    fn until(self, later: Self, steps: f64, tokens: f64) -> Stretch {
        let seconds = later.at.saturating_sub(self.at).as_secs_f64();
        Stretch { prompt_bytes: (later.read_bytes - self.read_bytes).max(0.0), steps, tokens, seconds }
    }
}

/// One request that holds a slot.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    id: u64,
    bytes: u32,
    stage: Stage,
    waited: Duration,
    /// At its start, and then at its first token.
    mark: Mark,
    /// Up to its first token. It counts only if the tokens prove to be live.
    reading: Option<Stretch>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Unstreamed,
    Reading,
    Streaming,
}

/// The counts of an answer that ran to its end.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    /// False if the engine kept its tokens back, so that their times say nothing.
    pub live: bool,
}

/// Each method takes the replica's totals, with `generated_tokens` and `slot_micros` up to date, and adds to them.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    backlog: Backlog,
    /// A stream's prompt counts at its first token, and any other at its start, less what the backlog holds of it.
    read_bytes: u64,
    streaming: u32,
    last_first_token: Mark,
    evidence: Evidence,
    pace: Option<Pace>,
    refit_at: Duration,
}

impl Meter {
    pub fn seconds_per_byte(&self) -> Option<f64> {
        self.pace.map(|pace| pace.seconds_per_byte)
    }

    pub fn seconds_ahead(&self, now: Duration) -> f64 {
        self.backlog.seconds_ahead(now)
    }

    /// `waited` is the request's time in any queue.
    pub fn start(
        &mut self,
        now: Duration,
        totals: &Totals,
        id: u64,
        bytes: u32,
        streamed: bool,
        waited: Duration,
    ) -> Run {
        let mark = self.mark(now, totals);
        let mut run = Run { id, bytes, stage: Stage::Reading, waited, mark, reading: None };
        let prompt = Prompt {
            id,
            streamed,
            bytes,
            seconds_per_byte: self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE),
        };
        if !streamed {
            // Its first token cannot be seen, so its delay is reckoned.
            let first_token = self.seconds_ahead(now) + prompt.seconds();
            run.waited += Duration::try_from_secs_f64(first_token).unwrap_or_default();
            run.stage = Stage::Unstreamed;
            self.read_bytes += u64::from(bytes);
        }
        self.backlog.add(now, prompt);
        run
    }

    pub fn first_token(&mut self, now: Duration, totals: &mut Totals, run: &mut Run) {
        if run.stage != Stage::Reading {
            return;
        }
        self.backlog.read(now, run.id);
        self.read_bytes += u64::from(run.bytes);
        // Prompts are read in turn, so this one began when the one before it ended.
        let began = if self.last_first_token.at > run.mark.at { self.last_first_token } else { run.mark };
        let mark = self.mark(now, totals);
        let tokens = (mark.tokens.saturating_sub(began.tokens) as f64).max(1.0);
        let steps = (tokens / f64::from(self.streaming.max(1))).max(1.0);
        run.reading = Some(began.until(mark, steps, tokens));
        self.note_delay(totals, run.waited + now.saturating_sub(run.mark.at), run.bytes);
        self.streaming += 1;
        (run.stage, run.mark, self.last_first_token) = (Stage::Streaming, mark, mark);
    }

    pub fn end(&mut self, now: Duration, totals: &mut Totals, run: Run, finish: Option<Finish>) {
        match finish {
            Some(_) => self.backlog.read(now, run.id),
            None => self.backlog.withdraw(now, run.id),
        }
        let (began, mark) = (run.mark, self.mark(now, totals));
        match run.stage {
            Stage::Unstreamed => self.note_delay(totals, run.waited, run.bytes),
            Stage::Reading => self.note_delay(totals, run.waited + now.saturating_sub(began.at), run.bytes),
            Stage::Streaming => self.streaming -= 1,
        }
        let Some(finish) = finish else { return };
        totals.measured += 1;
        totals.measured_bytes += u64::from(run.bytes);
        totals.measured_prompt_tokens += u64::from(finish.prompt_tokens);
        totals.measured_output_tokens += u64::from(finish.output_tokens);
        let steps = f64::from(finish.output_tokens.saturating_sub((run.stage == Stage::Streaming).into()));
        let tokens = match run.stage {
            Stage::Streaming if finish.live => (mark.tokens.saturating_sub(began.tokens) as f64).max(steps),
            // Unstreamed tokens are counted in lumps. The mean number of requests beside this one is steadier.
            Stage::Unstreamed => {
                let micros = now.saturating_sub(began.at).as_micros().max(1) as f64;
                steps * (mark.slot_micros.saturating_sub(began.slot_micros) as f64 / micros).max(1.0)
            }
            _ => return,
        };
        for stretch in run.reading.into_iter().chain([began.until(mark, steps, tokens)]) {
            self.note(totals, stretch);
        }
        if now >= self.refit_at {
            (self.pace, self.refit_at) = (Pace::fit(&self.evidence), now + REFIT_PERIOD);
        }
    }

    fn mark(&self, at: Duration, totals: &Totals) -> Mark {
        let read_bytes = self.read_bytes as f64 - self.backlog.unstreamed_bytes_ahead(at);
        Mark { at, read_bytes, tokens: totals.generated_tokens, slot_micros: totals.slot_micros }
    }

    fn note_delay(&self, totals: &mut Totals, first_token: Duration, bytes: u32) {
        let own_prefill = f64::from(bytes) * self.seconds_per_byte().unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        totals.delays.add(first_token.as_secs_f64() - PREFILL_ALLOWANCE * own_prefill);
    }

    fn note(&mut self, totals: &mut Totals, stretch: Stretch) {
        let evidence = Evidence::of(stretch);
        totals.evidence = totals.evidence.combine(evidence, |sum, new| sum + new);
        self.evidence = self.evidence.combine(evidence, |sum, new| sum * KEPT + new);
    }
}
