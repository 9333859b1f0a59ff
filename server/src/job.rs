//! What the API hands to the scheduler, and what comes back.

use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use weir_protocol::error::ApiError;

use crate::answer::FinishReason;
use crate::output::Output;
use crate::sampling::{Sampler, Scores};
use crate::vocabulary::Token;

pub enum Work {
    /// The choices of one request.
    Answers(Vec<(Job, Ticket)>),
    Embeddings(EmbeddingJob),
}

/// One choice of an answer.
pub struct Job {
    pub choice: usize,
    /// Never empty.
    pub prompt: Vec<Token>,
    /// It fits in the context after the prompt.
    pub max_tokens: u32,
    pub uses_cache: bool,
    pub sampler: Sampler,
    pub output: Output,
    pub arrived: Instant,
    /// Gets at most `max_tokens` + 2 updates, so a slow reader never stalls the other slots.
    pub updates: UnboundedSender<(usize, Update)>,
}

pub struct EmbeddingJob {
    /// None is empty or longer than the context.
    pub inputs: Vec<Vec<Token>>,
    pub reply: oneshot::Sender<Result<Vec<Vec<f32>>, ApiError>>,
    pub _ticket: Ticket,
}

/// A place in the queue, counted until it is dropped.
pub struct Ticket(IntGauge);

impl Ticket {
    pub fn new(waiting: &IntGauge) -> Self {
        waiting.inc();
        Self(waiting.clone())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[derive(Debug)]
pub enum Update {
    Output(String, Option<Scores>),
    Finished(FinishReason, Tally),
    Failed(ApiError),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub completion_tokens: u32,
    /// Those of the completion's that are thoughts.
    pub thought_tokens: u32,
    pub drafted: u32,
    pub accepted: u32,
    /// From getting a slot to the first token, and from there to the last.
    pub prefill: Duration,
    pub generation: Duration,
    pub sampling: Duration,
}
