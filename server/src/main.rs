//! `weir-server`: an OpenAI-compatible engine for GGUF models.

mod answer;
mod api;
mod args;
mod backend;
mod cache;
mod chat;
mod controls;
mod crowding;
mod engine;
mod job;
mod llama;
mod metrics;
mod outline;
mod output;
mod sampling;
mod scheduler;
mod schema;
mod summary;
mod vocabulary;

use std::process::ExitCode;
use std::sync::{Arc, OnceLock, mpsc};

use anyhow::Context;
use axum::serve::ListenerExt;
use clap::Parser;
use tokio::sync::oneshot;

use api::state::Server;
use args::Args;
use metrics::Metrics;

/// Templates, tokenizers and schemas are run on these threads.
const PREPARING_THREADS: usize = 4;
/// llama.cpp's regular expressions recurse on each character, and its parsers on each bracket.
const STACK_BYTES: usize = 64 << 20;

fn main() -> anyhow::Result<ExitCode> {
    let args = Arc::new(Args::parse());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(PREPARING_THREADS).thread_stack_size(STACK_BYTES);
    let runtime = runtime.build()?;
    let api = std::thread::Builder::new().stack_size(STACK_BYTES);
    let api = api.spawn(move || runtime.block_on(args.common.run(serve(args.clone()))))?;
    api.join().ok().context("the API's thread panicked")
}

async fn serve(args: Arc<Args>) -> anyhow::Result<ExitCode> {
    let termination = weir_runtime::termination()?;
    weir_runtime::raise_open_file_limit()?;
    let listener =
        weir_runtime::listen("inference", args.listen).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    let (work, queue) = mpsc::channel();
    let file_name = args.model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let model_name = args.model_name.clone().unwrap_or(file_name);
    let server = Arc::new(Server { model_name, loaded: OnceLock::new(), work, metrics: Metrics::new()? });

    let (report, engine_ended) = oneshot::channel();
    let engine_server = server.clone();
    let thread = std::thread::Builder::new().name(llama::THREAD_NAME.into()).stack_size(STACK_BYTES);
    thread.spawn(move || report.send(engine::run(&args, &engine_server, &queue)))?;
    tokio::select! {
        served = axum::serve(listener, api::router(server.clone())).with_graceful_shutdown(termination) => served?,
        ended = engine_ended => ended.context("the engine's thread panicked")??,
        never = summary::keep(&server.metrics) => match never {},
    }
    Ok(ExitCode::SUCCESS)
}
