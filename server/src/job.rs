//! What the API hands to the scheduler, and what comes back.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

pub type Token = i32;

pub struct Job {
    /// Never empty.
    pub prompt: Vec<Token>,
    /// At least 1, and fits in the context after the prompt.
    pub max_tokens: u32,
    pub stop: Vec<String>,
    pub sampling: Sampling,
    /// Holds at most `max_tokens` + 1 updates, so a slow reader never stalls the other slots.
    pub updates: UnboundedSender<Update>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    pub top_p: f32,
    /// 0 is no limit.
    pub top_k: i32,
    pub min_p: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub seed: u32,
    pub ignore_eos: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Update {
    Text(String),
    Finished(Finish),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finish {
    pub reason: FinishReason,
    pub prompt_tokens: u32,
    pub completion_tokens: u32,
    /// From getting a slot to the first token, and from there to the last.
    pub prefill: Duration,
    pub generation: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
}
