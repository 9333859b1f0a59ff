//! Continuous batching: each step takes one token from every running answer, and fills up with prompt.

use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::job::{Finish, FinishReason, Job, Sampling, Token, Update};
use crate::metrics::Metrics;
use crate::output::Output;

/// The most tokens in a step. It exceeds the most slots, so prompts always advance.
pub const MAX_BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub slot: usize,
    pub token: Token,
    pub position: usize,
    /// The next token is to be sampled from this one.
    pub sampled: bool,
}

/// The model, as the scheduler sees it.
pub trait Backend {
    fn begin(&mut self, slot: usize, sampling: &Sampling);
    fn decode(&mut self, batch: &[Entry]) -> anyhow::Result<()>;
    /// The token after entry `index` of the last batch, with its bytes. `None` is the end of the answer.
    fn sample(&mut self, slot: usize, index: usize) -> Option<(Token, Vec<u8>)>;
    fn release(&mut self, slot: usize) -> anyhow::Result<()>;
}

struct Sequence {
    slot: usize,
    job: Job,
    /// The prompt and the answer so far.
    tokens: Vec<Token>,
    /// How many of `tokens` the model has seen.
    decoded: usize,
    generated: u32,
    output: Output,
    began: Instant,
    prefill: Duration,
}

pub struct Scheduler<'a, B> {
    backend: B,
    /// Oldest first, which is the order in which prompts are read.
    running: Vec<Sequence>,
    free_slots: Vec<usize>,
    metrics: &'a Metrics,
}

impl<'a, B: Backend> Scheduler<'a, B> {
    pub fn new(backend: B, slots: usize, metrics: &'a Metrics) -> Self {
        Self { backend, running: Vec::new(), free_slots: (0..slots).rev().collect(), metrics }
    }

    /// Runs until the queue is closed and empty, or the model fails.
    pub fn run(&mut self, queue: &Receiver<Job>) -> anyhow::Result<()> {
        loop {
            self.drop_abandoned()?;
            while let Some(&slot) = self.free_slots.last() {
                self.metrics.running.set(self.running.len() as i64);
                let job = if self.running.is_empty() { queue.recv().ok() } else { queue.try_recv().ok() };
                let Some(job) = job else { break };
                self.metrics.waiting.dec();
                if !job.updates.is_closed() {
                    self.free_slots.pop();
                    self.begin(slot, job);
                }
            }
            self.metrics.running.set(self.running.len() as i64);
            if self.running.is_empty() {
                return Ok(());
            }
            self.step()?;
        }
    }

    fn begin(&mut self, slot: usize, mut job: Job) {
        self.backend.begin(slot, &job.sampling);
        let (tokens, output) = (job.prompt.clone(), Output::new(std::mem::take(&mut job.stop)));
        self.running.push(Sequence {
            slot,
            job,
            tokens,
            decoded: 0,
            generated: 0,
            output,
            began: Instant::now(),
            prefill: Duration::ZERO,
        });
    }

    fn drop_abandoned(&mut self) -> anyhow::Result<()> {
        while let Some(position) = self.running.iter().position(|sequence| sequence.job.updates.is_closed()) {
            self.remove(position)?;
        }
        Ok(())
    }

    fn remove(&mut self, position: usize) -> anyhow::Result<Sequence> {
        let sequence = self.running.remove(position);
        self.backend.release(sequence.slot)?;
        self.free_slots.push(sequence.slot);
        Ok(sequence)
    }

    fn step(&mut self) -> anyhow::Result<()> {
        let batch = self.next_batch();
        self.backend.decode(&batch)?;
        self.metrics.step_tokens.observe(batch.len() as f64);
        for (index, entry) in batch.iter().enumerate().filter(|(_, entry)| entry.sampled) {
            let Some(position) = self.running.iter().position(|sequence| sequence.slot == entry.slot) else { continue };
            let next = self.backend.sample(entry.slot, index);
            self.metrics.generated_tokens.inc();
            if let Some(reason) = self.running[position].extend(next) {
                self.remove(position)?.finish(reason);
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Vec<Entry> {
        let answering = self.running.iter().filter(|sequence| sequence.generated > 0).count();
        let mut prompt_room = MAX_BATCH - answering;
        let mut batch = Vec::new();
        for sequence in &mut self.running {
            let mut end = sequence.tokens.len();
            if sequence.generated == 0 {
                end = end.min(sequence.decoded + prompt_room);
                prompt_room -= end - sequence.decoded;
                self.metrics.prompt_tokens.inc_by((end - sequence.decoded) as u64);
            }
            batch.extend((sequence.decoded..end).map(|position| Entry {
                slot: sequence.slot,
                token: sequence.tokens[position],
                position,
                sampled: position + 1 == sequence.tokens.len(),
            }));
            sequence.decoded = end;
        }
        batch
    }
}

impl Sequence {
    /// Adds a sampled token. Returns why the answer ends, if it does.
    fn extend(&mut self, next: Option<(Token, Vec<u8>)>) -> Option<FinishReason> {
        if self.generated == 0 {
            self.prefill = self.began.elapsed();
        }
        self.generated += 1;
        let Some((token, bytes)) = next else { return Some(FinishReason::Stop) };
        self.tokens.push(token);
        let (text, stopped) = self.output.push(&bytes);
        self.send_text(text);
        if stopped {
            Some(FinishReason::Stop)
        } else {
            (self.generated == self.job.max_tokens).then_some(FinishReason::Length)
        }
    }

    fn finish(mut self, reason: FinishReason) {
        let rest = self.output.finish();
        self.send_text(rest);
        let finish = Finish {
            reason,
            prompt_tokens: self.job.prompt.len() as u32,
            completion_tokens: self.generated,
            prefill: self.prefill,
            generation: self.began.elapsed() - self.prefill,
        };
        let _ = self.job.updates.send(Update::Finished(finish));
    }

    fn send_text(&self, text: String) {
        if !text.is_empty() {
            // A client that has gone is noticed before the next step.
            let _ = self.job.updates.send(Update::Text(text));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

    use super::*;

    /// Follows each token with the next letter, and ends the answer after `z`.
    #[derive(Default)]
    struct Alphabet {
        batches: Vec<Vec<Entry>>,
        released: usize,
        /// A client that leaves during the third step.
        impatient: Option<UnboundedReceiver<Update>>,
    }

    impl Backend for Alphabet {
        fn begin(&mut self, _: usize, _: &Sampling) {}

        fn decode(&mut self, batch: &[Entry]) -> anyhow::Result<()> {
            self.batches.push(batch.to_vec());
            self.impatient.take_if(|_| self.batches.len() == 3);
            Ok(())
        }

        fn sample(&mut self, _: usize, index: usize) -> Option<(Token, Vec<u8>)> {
            let next = self.batches.last().unwrap()[index].token as u8 + 1;
            (next <= b'z').then(|| (next.into(), vec![next]))
        }

        fn release(&mut self, _: usize) -> anyhow::Result<()> {
            self.released += 1;
            Ok(())
        }
    }

    fn job(prompt: &str, max_tokens: u32) -> (Job, UnboundedReceiver<Update>) {
        let (updates, receiver) = unbounded_channel();
        let prompt = prompt.bytes().map(Token::from).collect();
        (Job { prompt, max_tokens, stop: vec!["st".into()], sampling: Sampling::default(), updates }, receiver)
    }

    fn run(backend: Alphabet, slots: usize, jobs: impl IntoIterator<Item = Job>) -> Alphabet {
        let (sender, queue) = std::sync::mpsc::channel();
        jobs.into_iter().for_each(move |job| sender.send(job).unwrap());
        let metrics = Metrics::new().unwrap();
        let mut scheduler = Scheduler::new(backend, slots, &metrics);
        scheduler.run(&queue).unwrap();
        assert_eq!(scheduler.free_slots.len(), slots);
        scheduler.backend
    }

    fn answer(mut updates: UnboundedReceiver<Update>) -> (String, FinishReason, u32) {
        let mut text = String::new();
        loop {
            match updates.try_recv().unwrap() {
                Update::Text(piece) => text += &piece,
                Update::Finished(finish) => return (text, finish.reason, finish.completion_tokens),
            }
        }
    }

    #[test]
    fn a_waiting_request_joins_as_soon_as_a_slot_frees() {
        let (jobs, answers): (Vec<_>, Vec<_>) = [job("a", 6), job("x", 9), job("p", 9)].into_iter().unzip();
        let backend = run(Alphabet::default(), 2, jobs);
        assert_eq!(backend.batches.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2, 2, 2, 2, 2, 1]);
        let expected = [
            ("bcdefg".into(), FinishReason::Length, 6),
            ("yz".into(), FinishReason::Stop, 3),
            ("qr".into(), FinishReason::Stop, 4),
        ];
        assert_eq!(answers.into_iter().map(answer).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_long_prompt_is_read_in_pieces_while_answers_go_on() {
        let (jobs, _answers): (Vec<_>, Vec<_>) = [job("a", 4), job(&"a".repeat(1200), 1)].into_iter().unzip();
        let backend = run(Alphabet::default(), 2, jobs);
        assert_eq!(backend.batches.iter().map(Vec::len).collect::<Vec<_>>(), [MAX_BATCH, MAX_BATCH, 179, 1]);
        assert!(backend.batches.iter().all(|batch| batch[0].slot == 0 && batch[0].sampled));
    }

    #[test]
    fn a_client_that_leaves_frees_its_slot_within_a_step_and_one_that_left_never_starts() {
        let ((running, impatient), (waiting, _)) = (job("a", 9), job("a", 9));
        let backend = run(Alphabet { impatient: Some(impatient), ..Alphabet::default() }, 1, [running, waiting]);
        assert_eq!((backend.batches.len(), backend.released), (3, 1));
    }
}
