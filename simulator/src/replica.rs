//! One modelled engine. Steps that are alike are taken together, so a day's trace needs few events.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::engine::Engine;
use crate::job::Job;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    FirstToken(Job),
    End(Job),
}

/// The tokens that a replica has made, and the part of them for flex jobs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tokens {
    pub all: u64,
    pub flex: u64,
}

struct Prompt {
    job: Job,
    seconds_left: f64,
    output_tokens: u32,
}

/// A request that is past its first token.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Generation {
    last_step: u64,
    job: Job,
}

/// Consecutive steps of one length.
#[derive(Clone, Copy)]
struct Stride {
    began: f64,
    steps: u64,
    step_seconds: f64,
    chunk_seconds: f64,
}

#[derive(Default)]
pub struct Replica {
    prompts: VecDeque<Prompt>,
    /// The first to end is on top.
    generating: BinaryHeap<Reverse<Generation>>,
    generating_flex: u64,
    /// They are dropped when the step ends.
    cancelled: Vec<Job>,
    stride: Option<Stride>,
    /// These two stand as they did when the stride began.
    steps: u64,
    tokens: Tokens,
}

impl Replica {
    pub fn running(&self) -> u32 {
        (self.prompts.len() + self.generating.len() - self.cancelled.len()) as u32
    }

    pub fn next_event(&self) -> f64 {
        self.stride.map_or(f64::INFINITY, |stride| stride.began + stride.steps as f64 * stride.step_seconds)
    }

    pub fn tokens(&self, now: f64) -> Tokens {
        self.tokens_after(self.stride.map_or(0, |stride| steps_taken(stride, now)))
    }

    fn tokens_after(&self, steps: u64) -> Tokens {
        let Tokens { all, flex } = self.tokens;
        Tokens { all: all + steps * self.generating.len() as u64, flex: flex + steps * self.generating_flex }
    }

    pub fn cancel(&mut self, now: f64, job: Job) {
        self.cancelled.push(job);
        if let Some(stride) = &mut self.stride {
            stride.steps = stride.steps.min(steps_taken(*stride, now) + 1);
        }
    }

    pub fn admit(&mut self, engine: &Engine, now: f64, job: Job, prefill_seconds: f64, output_tokens: u32) {
        self.prompts.push_back(Prompt { job, seconds_left: prefill_seconds.max(1e-6), output_tokens });
        match &mut self.stride {
            None => self.plan(engine, now),
            // The prompt joins at the next step.
            Some(stride) if stride.chunk_seconds == 0.0 => {
                stride.steps = stride.steps.min(steps_taken(*stride, now) + 1)
            }
            Some(_) => {}
        }
    }

    /// Runs up to [`Self::next_event`].
    pub fn advance(&mut self, engine: &Engine, events: &mut Vec<Event>) {
        let now = self.next_event();
        let Some(stride) = self.stride.take() else { return };
        self.steps += stride.steps;
        self.tokens = self.tokens_after(stride.steps);
        if let Some(first) = self.prompts.front_mut() {
            first.seconds_left -= stride.steps as f64 * stride.chunk_seconds;
        }
        self.drop_cancelled();
        if let Some(read) = self.prompts.pop_front_if(|first| first.seconds_left < 1e-9) {
            self.tokens.all += 1;
            self.tokens.flex += u64::from(read.job.is_flex());
            self.generating_flex += u64::from(read.job.is_flex());
            let last_step = self.steps + u64::from(read.output_tokens.saturating_sub(1));
            self.generating.push(Reverse(Generation { last_step, job: read.job }));
            events.push(Event::FirstToken(read.job));
        }
        while let Some(&Reverse(Generation { last_step, job })) = self.generating.peek()
            && last_step <= self.steps
        {
            self.generating.pop();
            self.generating_flex -= u64::from(job.is_flex());
            events.push(Event::End(job));
        }
        self.plan(engine, now);
    }

    /// A job that was cancelled may have been sent again meanwhile, so only its first run goes.
    fn drop_cancelled(&mut self) {
        for job in std::mem::take(&mut self.cancelled) {
            let generating = self.generating.len();
            self.generating.retain(|Reverse(generation)| generation.job != job);
            if self.generating.len() < generating {
                self.generating_flex -= u64::from(job.is_flex());
            } else if let Some(place) = self.prompts.iter().position(|prompt| prompt.job == job) {
                self.prompts.remove(place);
            }
        }
    }

    /// Begins the steps that last until a request ends or the size of the chunk changes.
    fn plan(&mut self, engine: &Engine, now: f64) {
        let mut steps = self.generating.peek().map(|Reverse(first)| first.last_step - self.steps);
        let mut chunk_seconds = 0.0;
        if let Some(prompt) = self.prompts.front() {
            let whole_chunks = (prompt.seconds_left / engine.chunk_seconds) as u64;
            chunk_seconds = if whole_chunks == 0 { prompt.seconds_left } else { engine.chunk_seconds };
            steps = Some(whole_chunks.max(1).min(steps.unwrap_or(u64::MAX)));
        }
        let step_seconds =
            engine.step_seconds + engine.step_seconds_per_request * self.generating.len() as f64 + chunk_seconds;
        self.stride = steps.map(|steps| Stride { began: now, steps, step_seconds, chunk_seconds });
    }
}

fn steps_taken(stride: Stride, now: f64) -> u64 {
    (((now - stride.began) / stride.step_seconds) as u64).min(stride.steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_slows_the_steps_of_a_request_that_is_generating() {
        let engine = Engine::DEFAULT;
        let mut replica = Replica::default();
        let [first, second] = [0, 1].map(Job::Request);
        let mut log = Vec::new();
        let mut run_until = |replica: &mut Replica, limit: f64| {
            while replica.next_event() < limit {
                let millis = (replica.next_event() * 1e3).round();
                let mut events = Vec::new();
                replica.advance(&engine, &mut events);
                log.extend(events.into_iter().map(|event| (millis, event)));
            }
        };
        replica.admit(&engine, 0.0, first, 0.5, 11);
        run_until(&mut replica, 0.6);
        replica.admit(&engine, 0.6, second, 0.3, 1);
        run_until(&mut replica, 9.0);
        // Three steps of 25 ms read the first prompt. The second joins after one step of 26 ms, and takes two more.
        let expected = [
            (575.0, Event::FirstToken(first)),
            (953.0, Event::FirstToken(second)),
            (953.0, Event::End(second)),
            (1135.0, Event::End(first)),
        ];
        assert_eq!((log, replica.tokens(9.0).all), (expected.into(), 12));
    }
}
