//! The model, as the scheduler sees it.

use anyhow::Result;

use crate::vocabulary::Token;

/// The most tokens in a step. It exceeds the most slots, so prompts always advance.
pub const MAX_BATCH: usize = 512;

/// One run of tokens in the KV cache. llama.cpp calls it a sequence.
pub type Lane = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub lane: Lane,
    pub token: Token,
    pub position: usize,
    /// The next token is to be sampled from this one.
    pub sampled: bool,
}

pub trait Backend {
    /// A lane's cells, copied to host memory.
    type State;

    /// Takes a free cell for each entry.
    fn decode(&mut self, batch: &[Entry]) -> Result<()>;
    /// Of the token after entry `index` of the last batch.
    fn logits(&self, index: usize) -> &[f32];
    /// Lets an empty lane use the first cells of another, which takes no new ones.
    fn share(&mut self, from: Lane, to: Lane, length: usize) -> Result<()>;
    fn truncate(&mut self, lane: Lane, length: usize) -> Result<()>;
    fn state_bytes(&self, lane: Lane) -> usize;
    fn save(&self, lane: Lane) -> Result<Self::State>;
    /// Fills an empty lane, with a free cell for each token.
    fn restore(&mut self, lane: Lane, state: &Self::State) -> Result<()>;
}

pub trait Embedder {
    /// Reads one step's worth of `input`, of which it has read `read` tokens so far.
    fn advance(&mut self, input: &[Token], read: usize) -> Result<Embedding>;
}

pub enum Embedding {
    ReadUpTo(usize),
    Done(Vec<f32>),
}
