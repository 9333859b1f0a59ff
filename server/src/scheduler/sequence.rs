//! One choice of an answer, from its first slot to its last token.

use std::time::Instant;

use weir_protocol::error::ApiError;

use super::draft::Drafter;
use crate::answer::FinishReason;
use crate::job::{Job, Tally, Update};
use crate::metrics::Metrics;
use crate::sampling::Scores;
use crate::vocabulary::{Token, Vocabulary};

pub enum End {
    Finished(FinishReason),
    Failed(ApiError),
    Cancelled,
}

pub struct Sequence {
    pub job: Job,
    /// The prompt and the answer so far.
    pub tokens: Vec<Token>,
    pub tally: Tally,
    drafter: Drafter,
    began: Instant,
}

impl Sequence {
    pub fn new(mut job: Job, cached_tokens: usize) -> Self {
        let tokens = std::mem::take(&mut job.prompt);
        let tally =
            Tally { prompt_tokens: tokens.len() as u32, cached_tokens: cached_tokens as u32, ..Tally::default() };
        Self { job, tokens, tally, drafter: Drafter::default(), began: Instant::now() }
    }

    pub fn is_abandoned(&self) -> bool {
        self.job.updates.is_closed()
    }

    pub fn draft(&self, break_even: f64, limit: usize) -> Vec<Token> {
        let after_the_next = self.job.max_tokens - self.tally.completion_tokens - 1;
        self.drafter.draft(&self.tokens, break_even, limit.min(after_the_next as usize))
    }

    /// Chooses the next token and sends its text.
    pub fn extend(&mut self, logits: &[f32], vocabulary: &Vocabulary, metrics: &Metrics) -> Result<Token, End> {
        if self.job.max_tokens == 0 {
            self.tally.prefill = self.began.elapsed();
            return Err(End::Finished(FinishReason::Length));
        }
        let began = Instant::now();
        let (token, scores) = self.job.sampler.next(logits, &self.tokens, vocabulary).map_err(End::Failed)?;
        let took = began.elapsed();
        self.tally.sampling += took;
        metrics.sampling.add(1, took);
        metrics.generated_tokens.inc();
        if self.tally.completion_tokens == 0 {
            self.tally.prefill = self.began.elapsed();
            metrics.time_to_first_token.observe(self.job.arrived.elapsed().as_secs_f64());
        }
        self.tally.completion_tokens += 1;
        if self.job.sampler.ends_at(token, vocabulary) {
            return Err(End::Finished(FinishReason::Stop));
        }
        self.tokens.push(token);
        self.drafter.follow(&self.tokens);
        let (text, stop) = self.job.output.push(token, self.job.sampler.is_in_text(), vocabulary);
        self.send_output(text, scores);
        if let Some(stop) = stop {
            Err(End::Finished(stop))
        } else if self.tally.completion_tokens == self.job.max_tokens {
            Err(End::Finished(FinishReason::Length))
        } else {
            Ok(token)
        }
    }

    pub fn end(mut self, end: End, metrics: &Metrics) {
        match end {
            End::Cancelled => metrics.count_end("cancelled"),
            End::Failed(error) => {
                metrics.count_end("error");
                self.send(Update::Failed(error));
            }
            End::Finished(reason) => {
                self.tally.generation = self.began.elapsed() - self.tally.prefill;
                self.tally.thought_tokens = self.job.sampler.thought_tokens();
                metrics.count_times(&self.tally);
                let rest = self.job.output.finish();
                self.send_output(rest, None);
                self.send(Update::Finished(reason, self.tally));
            }
        }
    }

    fn send_output(&self, text: String, scores: Option<Scores>) {
        if !text.is_empty() || scores.is_some() {
            self.send(Update::Output(text, scores));
        }
    }

    fn send(&self, update: Update) {
        // A client that has gone is noticed before the next step.
        let _ = self.job.updates.send((self.job.choice, update));
    }
}
