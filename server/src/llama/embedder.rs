//! Embeddings and a reranker's scores, in a context of their own that is made for the first request.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::{LlamaContextParams, LlamaPoolingType};
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;

use super::{Model, Task, Team};
use crate::backend::{self, Embedding};
use crate::vocabulary::Token;

/// Each token of a piece takes a row of logits, wanted or not.
const PIECE: usize = 128;

/// How the tokens' vectors become one. The numbers are GGUF's `pooling_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pooling {
    /// The model does not say, so the mean is taken here.
    Unset,
    /// 3, which llama.cpp can do a piece at a time.
    Last,
    /// 1 and 2, for which it must have the whole input at once.
    MeanOrFirst,
    /// 4, which gives a score and no vector.
    Rank,
}

pub struct Embedder<'model> {
    model: &'model Model,
    team: &'model Team,
    parameters: LlamaContextParams,
    context: Option<LlamaContext<'model>>,
    pooling: Pooling,
    piece: usize,
    sum: Vec<f32>,
}

impl<'model> Embedder<'model> {
    pub fn new(model: &'model Model, team: &'model Team, context_length: usize) -> Self {
        let pooling = match model.setting("pooling_type").as_deref() {
            _ if model.task == Task::Rerank => Pooling::Rank,
            Some("1" | "2") => Pooling::MeanOrFirst,
            Some("3") => Pooling::Last,
            _ => Pooling::Unset,
        };
        let piece =
            if model.task == Task::Generate && pooling != Pooling::MeanOrFirst { PIECE } else { context_length };
        let mut parameters = LlamaContextParams::default()
            .with_embeddings(true)
            .with_n_ctx(NonZeroU32::new(context_length.max(piece) as u32))
            .with_n_batch(piece as u32)
            .with_n_ubatch(piece as u32)
            .with_n_threads(team.size as i32)
            .with_n_threads_batch(team.size as i32);
        if pooling == Pooling::Rank {
            parameters = parameters.with_pooling_type(LlamaPoolingType::Rank);
        }
        Self { model, team, parameters, context: None, pooling, piece, sum: Vec::new() }
    }
}

impl backend::Embedder for Embedder<'_> {
    fn advance(&mut self, input: &[Token], read: usize) -> Result<Embedding> {
        let context = match &mut self.context {
            Some(context) => context,
            empty => {
                let made = self.model.weights.new_context(&self.model.hardware.backend, self.parameters.clone());
                empty.insert(made.context("there is no memory for a second context")?)
            }
        };
        if read == 0 {
            context.clear_kv_cache_seq(Some(0), None, None)?;
            self.sum.clear();
        }
        let end = input.len().min(read + self.piece);
        let mut batch = LlamaBatch::new(end - read, 1);
        (read..end).try_for_each(|position| batch.add(LlamaToken(input[position]), position as i32, &[0], true))?;
        self.team.run(|| context.decode(&mut batch))?;
        if self.pooling == Pooling::Unset {
            for index in 0..end - read {
                let vector = context.embeddings_ith(index as i32)?;
                self.sum.resize(vector.len(), 0.0);
                self.sum.iter_mut().zip(vector).for_each(|(sum, value)| *sum += value);
            }
        }
        Ok(match self.pooling {
            _ if end < input.len() => Embedding::ReadUpTo(end),
            Pooling::Unset => Embedding::Done(std::mem::take(&mut self.sum)),
            _ => Embedding::Done(context.embeddings_seq_ith(0)?.to_vec()),
        })
    }
}
