//! The scheduler's backend: llama.cpp's KV cache, batches and samplers.

use std::num::NonZeroU32;

use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::sampling::LlamaSampler;
use llama_cpp_2::token::LlamaToken;
use llama_cpp_2::token::logit_bias::LlamaLogitBias;
use llama_cpp_2::vocab::LlamaVocab;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::Model;
use crate::job::{Sampling, Token};
use crate::scheduler::{Backend, Entry, MAX_BATCH};

pub struct Context<'model> {
    context: LlamaContext<'model>,
    vocabulary: LlamaVocab<'model>,
    batch: LlamaBatch<'static>,
    samplers: Vec<LlamaSampler>,
    context_length: u32,
    /// Forbids every token that ends an answer.
    no_end: Vec<LlamaLogitBias>,
}

impl<'model> Context<'model> {
    pub fn new(model: &'model Model, slots: u32, context_length: u32, threads: i32) -> Result<Self, Failure> {
        let parameters = LlamaContextParams::default()
            // llama.cpp caps a batch at the cache's size, and aborts the process on a batch above the cap.
            .with_n_ctx(NonZeroU32::new((slots * context_length).max(MAX_BATCH as u32)))
            .with_n_batch(MAX_BATCH as u32)
            .with_n_seq_max(slots)
            .with_kv_unified(true)
            .with_n_threads(threads)
            .with_n_threads_batch(threads);
        let context = model.weights.new_context(&model.backend, parameters).map_err(|_| {
            let message =
                format!("Cannot make room for {slots} slots of {context_length} tokens. Lower one of the two.");
            Failure::new(Reason::OutOfMemory, message)
        })?;
        let vocabulary = model.weights.vocab();
        let ends = vocabulary.tokens().filter(|&token| vocabulary.is_eog(token));
        Ok(Self {
            no_end: ends.map(|token| LlamaLogitBias::new(token, f32::NEG_INFINITY)).collect(),
            context,
            vocabulary,
            batch: LlamaBatch::new(MAX_BATCH, 1),
            samplers: (0..slots).map(|_| LlamaSampler::greedy()).collect(),
            context_length,
        })
    }
}

impl Backend for Context<'_> {
    fn begin(&mut self, slot: usize, sampling: &Sampling) {
        let size = self.vocabulary.n_tokens();
        let mut chain = Vec::new();
        if sampling.ignore_eos {
            chain.push(LlamaSampler::logit_bias(size, &self.no_end));
        }
        let (frequency, presence) = (sampling.frequency_penalty, sampling.presence_penalty);
        chain.push(LlamaSampler::penalties(size, self.context_length as i32, 1.0, frequency, presence));
        // Dividing by a temperature this small overflows, and would choose the same token anyway.
        if sampling.temperature < 1e-5 {
            chain.push(LlamaSampler::greedy());
        } else {
            chain.extend([
                LlamaSampler::top_k(sampling.top_k),
                LlamaSampler::temp(sampling.temperature),
                LlamaSampler::top_p(sampling.top_p, 1),
                LlamaSampler::min_p(sampling.min_p, 1),
                LlamaSampler::dist(sampling.seed),
            ]);
        }
        self.samplers[slot] = LlamaSampler::chain_simple(chain);
    }

    fn decode(&mut self, batch: &[Entry]) -> anyhow::Result<()> {
        self.batch.clear();
        for entry in batch {
            self.batch.add(LlamaToken(entry.token), entry.position as i32, &[entry.slot as i32], entry.sampled)?;
        }
        Ok(self.context.decode(&mut self.batch)?)
    }

    fn sample(&mut self, slot: usize, index: usize) -> Option<(Token, Vec<u8>)> {
        let token = self.samplers[slot].sample(&self.context, index as i32);
        (!self.vocabulary.is_eog(token)).then(|| (token.0, self.vocabulary.token_to_piece(token, false, None)))
    }

    fn release(&mut self, slot: usize) -> anyhow::Result<()> {
        self.context.clear_kv_cache_seq(Some(slot as u32), None, None)?;
        Ok(())
    }
}
