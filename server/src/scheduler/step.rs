//! One step of the model: a token from every running answer, and then a piece of prompt, or else drafts.

use std::time::Instant;

use anyhow::{Context, Result};

use super::sequence::End;
use super::{Answers, Running};
use crate::backend::{Backend, Entry, Lane, MAX_BATCH};
use crate::vocabulary::Token;

/// Each takes a row of logits, which is the size of the vocabulary.
const MAX_DRAFTED: usize = 64;

#[derive(Default)]
struct Plan {
    batch: Vec<Entry>,
    draws: Vec<Draw>,
    prompt_tokens: usize,
}

/// The entry from which a lane's next token is sampled. Those of its draft come after it.
struct Draw {
    lane: Lane,
    index: usize,
    draft: Vec<Token>,
}

impl<B: Backend> Answers<'_, B> {
    pub(super) fn decode(&mut self) -> Result<()> {
        let Plan { batch, draws, prompt_tokens } = self.plan();
        let began = Instant::now();
        self.cache.decode(&batch)?;
        let took = began.elapsed();
        if prompt_tokens == 0 {
            self.cost.observe(batch.len(), took);
        }
        let reading = took.mul_f64(prompt_tokens as f64 / batch.len() as f64);
        self.metrics.prefill.add(prompt_tokens, reading);
        self.metrics.decode.add(0, took.saturating_sub(reading));
        self.metrics.step_tokens.observe(batch.len() as f64);
        draws.iter().try_for_each(|draw| self.draw(draw))
    }

    fn plan(&self) -> Plan {
        let is_answering = |Running { sequence, lane }: &Running| {
            sequence.tally.completion_tokens > 0 && self.cache.length(*lane) + 1 == sequence.tokens.len()
        };
        let answering = self.running.iter().filter(|running| is_answering(running)).count();
        let chunk = if answering == 0 { MAX_BATCH } else { self.settings.prefill_chunk };
        let mut prompt_room = chunk.saturating_sub(answering).max(chunk.div_ceil(2));
        let drafts = self.settings.drafts && self.cache.layout.rewinds && answering == self.running.len();
        let mut draft_room = if drafts { MAX_DRAFTED.min(self.cache.room() - answering) } else { 0 };
        let break_even = self.cost.break_even(answering);

        let mut plan = Plan::default();
        for running in &self.running {
            let Running { ref sequence, lane } = *running;
            let (read, length) = (self.cache.length(lane), sequence.tokens.len());
            let (end, draft) = if is_answering(running) {
                (length, sequence.draft(break_even, draft_room))
            } else {
                let end = length.min(read + prompt_room);
                prompt_room -= end - read;
                plan.prompt_tokens += end - read;
                (end, Vec::new())
            };
            draft_room -= draft.len();
            let tokens = sequence.tokens[read..end].iter().chain(&draft).zip(read..);
            let entries =
                tokens.map(|(&token, position)| Entry { lane, token, position, sampled: position + 1 >= length });
            plan.batch.extend(entries);
            if end == length {
                plan.draws.push(Draw { lane, index: plan.batch.len() - draft.len() - 1, draft });
            }
        }
        plan
    }

    fn draw(&mut self, &Draw { lane, index, ref draft }: &Draw) -> Result<()> {
        let position = self.running.iter().position(|running| running.lane == lane).context("a lane has no request")?;
        let sequence = &mut self.running[position].sequence;
        let (known, before) = (sequence.tokens.len(), sequence.tally.completion_tokens);
        let mut accepted = 0;
        let end: Option<End> = loop {
            match sequence.extend(self.cache.backend.logits(index + accepted), self.vocabulary, self.metrics) {
                Ok(token) if draft.get(accepted) == Some(&token) => accepted += 1,
                other => break other.err(),
            }
        };
        sequence.tally.drafted += draft.len() as u32;
        sequence.tally.accepted += accepted as u32;
        self.metrics.drafted.inc_by(draft.len() as u64);
        self.metrics.accepted.inc_by(accepted as u64);
        if before > 0 {
            self.metrics.decode.add(accepted + 1, Default::default());
        }
        self.cache.truncate(lane, known + accepted)?;
        end.map_or(Ok(()), |end| self.retire(position, end))
    }
}
