//! Who holds the pool: requests start and resume in order of arrival, and the youngest gives way when it runs short.

use std::rc::Rc;

use anyhow::Result;

use super::sequence::{End, Sequence};
use super::{Answers, Running, Swapped};
use crate::backend::Backend;
use crate::cache::{Placed, Stored, common_prefix};
use crate::vocabulary::Token;

/// Cells left for each running answer when another joins, so that the newcomer is not swapped out at once.
const HEADROOM: usize = 16;
/// A request waits for a prompt that is being read if that saves it so many tokens.
const WORTH_WAITING: usize = 16;

impl<B: Backend> Answers<'_, B> {
    pub(super) fn drop_abandoned(&mut self) -> Result<()> {
        while let Some(position) = self.running.iter().position(|running| running.sequence.is_abandoned()) {
            self.retire(position, End::Cancelled)?;
        }
        while let Some(position) = self.swapped.iter().position(|swapped| swapped.sequence.is_abandoned()) {
            self.swapped.remove(position).sequence.end(End::Cancelled, self.metrics);
        }
        self.waiting.retain(|(job, _)| {
            let has_left = job.updates.is_closed();
            if has_left {
                self.metrics.count_end("cancelled");
            }
            !has_left
        });
        Ok(())
    }

    pub(super) fn retire(&mut self, position: usize, end: End) -> Result<()> {
        let Running { sequence, lane } = self.running.remove(position);
        self.cache.release(lane, sequence.job.uses_cache)?;
        // Whoever has the answer must find the slot free.
        self.publish();
        sequence.end(end, self.metrics);
        Ok(())
    }

    /// The pool holds a whole context, so the oldest request always goes on.
    pub(super) fn preempt(&mut self) -> Result<()> {
        while self.unread() > self.cache.room()
            && let Some(Running { sequence, lane }) = self.running.pop()
        {
            self.swapped.push(Swapped { sequence, stored: self.cache.swap_out(lane)? });
            self.metrics.preemptions.inc();
        }
        Ok(())
    }

    pub(super) fn admit(&mut self) -> Result<()> {
        while let Some(swapped) = self.swapped.pop() {
            let Swapped { sequence, stored } = &swapped;
            let Some(Placed { lane, .. }) = self.place(&sequence.tokens, sequence.job.uses_cache, stored.as_ref())?
            else {
                self.swapped.push(swapped);
                return Ok(());
            };
            self.running.push(Running { sequence: swapped.sequence, lane });
        }
        while self.running.len() < self.settings.slots
            && let Some((job, ticket)) = self.waiting.pop_front()
        {
            let waits = job.uses_cache && self.is_being_read(&job.prompt);
            let Some(placed) = (if waits { None } else { self.place(&job.prompt, job.uses_cache, None)? }) else {
                self.waiting.push_front((job, ticket));
                break;
            };
            self.metrics.count_lookup(job.prompt.len(), placed.from_device, placed.from_host);
            let sequence = Sequence::new(job, placed.from_device + placed.from_host);
            self.running.push(Running { sequence, lane: placed.lane });
        }
        Ok(())
    }

    fn place(
        &mut self,
        tokens: &[Token],
        is_shared: bool,
        own: Option<&Rc<Stored<B::State>>>,
    ) -> Result<Option<Placed>> {
        // The last token is always computed, for its logits.
        let promised = self.unread() + HEADROOM * self.running.len() + 1;
        let Some(room) = self.cache.room().checked_sub(promised) else { return Ok(None) };
        self.cache.place(&tokens[..tokens.len() - 1], is_shared, own, room)
    }

    /// Prompts are read in order, so waiting for one that this prompt begins with delays nobody by more than a step.
    fn is_being_read(&self, prompt: &[Token]) -> bool {
        let will_save = |Running { sequence, lane }: &Running| {
            sequence.job.uses_cache
                && common_prefix(&sequence.tokens, prompt) >= self.cache.length(*lane) + WORTH_WAITING
        };
        self.cache.layout.rewinds && self.running.iter().any(will_save)
    }

    /// Tokens of running requests that have no cell yet.
    pub(super) fn unread(&self) -> usize {
        self.running.iter().map(|running| running.sequence.tokens.len() - self.cache.length(running.lane)).sum()
    }
}
