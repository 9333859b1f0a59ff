//! The scheduler's backend: llama.cpp's KV cache and batches.

use std::num::NonZeroU32;

use anyhow::Result;
use llama_cpp_2::context::LlamaContext;
use llama_cpp_2::context::params::LlamaContextParams;
use llama_cpp_2::llama_batch::LlamaBatch;
use llama_cpp_2::token::LlamaToken;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::snapshot::Snapshot;
use super::{Model, Team};
use crate::backend::{Backend, Entry, Lane, MAX_BATCH};

pub struct Context<'model> {
    context: LlamaContext<'model>,
    batch: LlamaBatch<'static>,
    team: &'model Team,
}

impl<'model> Context<'model> {
    pub fn new(model: &'model Model, team: &'model Team, lanes: usize, cells: usize) -> Result<Self, Failure> {
        let parameters = LlamaContextParams::default()
            // llama.cpp caps a batch at the cache's size, and aborts the process on a batch above the cap.
            .with_n_ctx(NonZeroU32::new(cells.max(MAX_BATCH) as u32))
            .with_n_batch(MAX_BATCH as u32)
            .with_n_seq_max(lanes as u32)
            // Without this, sharing part of a lane aborts the process.
            .with_kv_unified(true)
            .with_n_threads(team.size as i32)
            .with_n_threads_batch(team.size as i32);
        #[cfg(target_arch = "x86_64")]
        let parameters =
            if model.hardware.computes_with("AVX2") { super::kernels::install(parameters) } else { parameters };
        let context = model.weights.new_context(&model.hardware.backend, parameters).map_err(|_| {
            let advice = "Lower the slots, the context length or --kv-cache-tokens.";
            Failure::new(Reason::OutOfMemory, format!("Cannot make room for a KV cache of {cells} tokens. {advice}"))
        })?;
        Ok(Self { context, batch: LlamaBatch::new(MAX_BATCH, 1), team })
    }

    /// Brings the weights in before the first request. Returns the bytes of an empty lane, and of each cell.
    pub fn warm_up(&mut self) -> Result<(usize, usize)> {
        let mut grow = |position| {
            self.decode(&[Entry { lane: 0, token: 0, position, sampled: true }]).map(|()| self.state_bytes(0))
        };
        let (one, two) = (grow(0)?, grow(1)?);
        self.truncate(0, 0)?;
        Ok(((2 * one).saturating_sub(two), two - one))
    }
}

impl Backend for Context<'_> {
    type State = Snapshot;

    fn decode(&mut self, batch: &[Entry]) -> Result<()> {
        self.batch.clear();
        for entry in batch {
            self.batch.add(LlamaToken(entry.token), entry.position as i32, &[entry.lane as i32], entry.sampled)?;
        }
        self.team.run(|| self.context.decode(&mut self.batch))?;
        // A GPU is still at work when that returns, and the step is timed.
        self.context.synchronize();
        Ok(())
    }

    fn logits(&self, index: usize) -> &[f32] {
        self.context.get_logits_ith(index as i32)
    }

    fn share(&mut self, from: Lane, to: Lane, length: usize) -> Result<()> {
        Ok(self.context.kv_cache_seq_cp(from as i32, to as i32, Some(0), Some(length as u32))?)
    }

    fn truncate(&mut self, lane: Lane, length: usize) -> Result<()> {
        Ok(self.context.kv_cache_seq_rm(lane as i32, Some(length as u32), None)?)
    }

    fn state_bytes(&self, lane: Lane) -> usize {
        Snapshot::bytes_for(&self.context, lane)
    }

    fn save(&self, lane: Lane) -> Result<Snapshot> {
        Snapshot::take(&self.context, lane)
    }

    fn restore(&mut self, lane: Lane, state: &Snapshot) -> Result<()> {
        state.restore(&mut self.context, lane)
    }
}
