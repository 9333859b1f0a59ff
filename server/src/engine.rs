//! The engine's thread: loads the model, sizes the caches, and runs the scheduler.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use anyhow::{Result, ensure};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::resources::Resources;
use weir_runtime::cgroup::Cgroup;

use crate::api::state::{Loaded, Server};
use crate::args::Args;
use crate::backend::MAX_BATCH;
use crate::cache::{Cache, Layout};
use crate::job::Work;
use crate::llama::{self, Context, Model, Task, Team};
use crate::scheduler::{self, Answers, Settings};

/// llama.cpp's limit.
const MAX_LANES: usize = 256;
const CPU_PREFILL_CHUNK: usize = 128;
/// On a CPU every token pays a little for every cell in use, even another lane's. llama.cpp rounds up to this many.
const CPU_RESTING_CELLS: usize = 256;
const MAX_DEFAULT_HOST_BYTES: u64 = 4 << 30;

pub fn run(args: &Args, server: &Server, queue: &Receiver<Work>) -> Result<()> {
    let began = Instant::now();
    llama::silence();
    let model = Arc::new(Model::load(&args.model, args.require_gpu)?);
    let context_length = args.context_length.unwrap_or(model.trained_context_length().min(4096)) as usize;
    if let Some(positions) = model.positions().filter(|&positions| positions < context_length) {
        let message = format!("This model has only {positions} positions. Lower the context length to that.");
        return Err(Failure::new(Reason::InvalidModel, message).into());
    }
    let threads = match args.threads {
        Some(threads) => threads.get().into(),
        None => std::thread::available_parallelism()?.get().try_into()?,
    };
    let team = Team::new(threads, server.metrics.threads.clone());
    let cache = (model.task == Task::Generate).then(|| open_cache(args, &model, &team, context_length)).transpose()?;
    let (kv_cache_tokens, host_cache_bytes) = cache.as_ref().map(|it| (it.layout.cells, it.layout.host_bytes)).unzip();
    let settings = Settings {
        slots: args.slots as usize,
        prefill_chunk: args
            .prefill_chunk
            .map_or(if model.is_on_gpu() { MAX_BATCH } else { CPU_PREFILL_CHUNK }, usize::from),
        drafts: !args.no_speculation,
    };
    let mut description = model.description();
    description.extend([
        ("model", server.model_name.clone()),
        ("context_length", context_length.to_string()),
        ("threads", threads.to_string()),
    ]);
    server.metrics.describe(&description)?;
    let loaded = Loaded::new(model.clone(), server.model_name.clone(), context_length)?;
    let vocabulary = loaded.tokenizer.vocabulary.clone();
    let answers = cache.map(|cache| Answers::new(cache, settings, &vocabulary, &server.metrics));
    server.metrics.load_seconds.set(began.elapsed().as_secs_f64());
    server.loaded.get_or_init(|| loaded);
    tracing::info!(slots = args.slots, context_length, kv_cache_tokens, host_cache_bytes, threads, "serving");
    scheduler::run(answers, llama::Embedder::new(&model, &team, context_length), queue, &server.metrics)
}

fn open_cache<'a>(args: &Args, model: &'a Model, team: &'a Team, context_length: usize) -> Result<Cache<Context<'a>>> {
    let slots = args.slots as usize;
    let cells = args.kv_cache_tokens.map_or(slots * context_length, |tokens| tokens as usize);
    ensure!(cells >= context_length, "--kv-cache-tokens must hold one request's context, which is {context_length}");
    let rewinds = model.rewinds();
    let lanes = if rewinds { (slots + slots.max(16)).min(MAX_LANES) } else { slots };
    let mut backend = Context::new(model, team, lanes, cells)?;
    let (lane_bytes, cell_bytes) = backend.warm_up()?;
    let pool_bytes = (cells * cell_bytes + slots * lane_bytes) as u64;
    let weight_bytes = if model.is_on_gpu() { 0 } else { model.weight_bytes() };
    let default = || default_host_bytes(pool_bytes, weight_bytes, &Cgroup::of_this_process().read());
    let host_bytes = args.host_cache.map_or_else(default, |size| size.0) as usize;
    let resting_cells = if model.is_on_gpu() { cells } else { CPU_RESTING_CELLS };
    Ok(Cache::new(backend, Layout { lanes, cells, cell_bytes, resting_cells, host_bytes, rewinds }))
}

/// Mapped weights may be missing from the working set, but they need the room all the same.
fn default_host_bytes(pool_bytes: u64, weight_bytes: u64, resources: &Resources) -> u64 {
    let used = resources.memory_bytes.unwrap_or(pool_bytes) + weight_bytes;
    let spare = resources.memory_limit_bytes.map_or(u64::MAX, |limit| limit.saturating_sub(used));
    pool_bytes.min(MAX_DEFAULT_HOST_BYTES).min(spare / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_cache_never_takes_a_pod_past_its_memory_limit() {
        let with_limit =
            |limit| Resources { memory_bytes: Some(500), memory_limit_bytes: limit, ..Resources::default() };
        let sizes =
            [None, Some(9000), Some(1000), Some(550)].map(|limit| default_host_bytes(400, 100, &with_limit(limit)));
        assert_eq!(sizes, [400, 400, 100, 0]);
    }
}
