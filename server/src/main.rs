//! `weir-server`: an OpenAI-compatible engine for GGUF models.

mod api;
mod job;
mod llama;
mod metrics;
mod output;
mod scheduler;
mod template;

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Instant;

use anyhow::Context;
use axum::serve::ListenerExt;
use clap::{Parser, value_parser};
use tokio::sync::oneshot;

use api::Server;
use metrics::Metrics;
use scheduler::Scheduler;

/// Requests that may wait for a slot. In a pod the sidecar holds the queue, and this one stays empty.
const MAX_WAITING: usize = 1024;

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// The GGUF file to serve
    #[arg(long, env = "WEIR_MODEL", value_name = "FILE")]
    model: PathBuf,
    /// The name in /v1/models and in answers [default: the file's name]
    #[arg(long, env = "WEIR_MODEL_NAME", value_name = "NAME")]
    model_name: Option<String>,
    /// Where to take requests
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    /// Requests that run at once
    #[arg(long, env = "WEIR_SLOTS", value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(1..=256))]
    slots: u32,
    /// Tokens of prompt and answer in one request [default: 4096, or the model's own if less]
    #[arg(long, env = "WEIR_CONTEXT_LENGTH", value_name = "N", value_parser = value_parser!(u32).range(16..=1 << 22))]
    context_length: Option<u32>,
    /// Threads that compute [default: the CPU limit, or every core]
    #[arg(long, env = "WEIR_THREADS", value_name = "N")]
    threads: Option<NonZeroU16>,
    /// Fail when no GPU can be used, instead of running on the CPU
    #[arg(long, env = "WEIR_REQUIRE_GPU")]
    require_gpu: bool,
    #[command(flatten)]
    common: weir_runtime::CommonArgs,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let args = Arc::new(Args::parse());
    args.common.run(serve(args.clone())).await
}

async fn serve(args: Arc<Args>) -> anyhow::Result<ExitCode> {
    let termination = weir_runtime::termination()?;
    let listener =
        weir_runtime::listen("inference", args.listen).await?.tap_io(|socket| drop(socket.set_nodelay(true)));
    let (jobs, queue) = mpsc::sync_channel(MAX_WAITING);
    let file_name = args.model.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let server = Arc::new(Server {
        model_name: args.model_name.clone().unwrap_or(file_name),
        prompts: OnceLock::new(),
        jobs,
        metrics: Metrics::new()?,
    });

    let (report, engine_ended) = oneshot::channel();
    let engine_server = server.clone();
    std::thread::spawn(move || report.send(run_engine(&args, &engine_server, &queue)));
    tokio::select! {
        served = axum::serve(listener, api::router(server)).with_graceful_shutdown(termination) => served?,
        ended = engine_ended => ended.context("the engine's thread panicked")??,
    }
    Ok(ExitCode::SUCCESS)
}

fn run_engine(args: &Args, server: &Server, queue: &mpsc::Receiver<job::Job>) -> anyhow::Result<()> {
    let began = Instant::now();
    let model = Arc::new(llama::Model::load(&args.model, args.require_gpu)?);
    let context_length = args.context_length.unwrap_or(model.trained_context_length().min(4096));
    let threads = match args.threads {
        Some(threads) => threads.get().into(),
        None => std::thread::available_parallelism()?.get().try_into()?,
    };
    let backend = llama::Context::new(&model, args.slots, context_length, threads)?;
    let prompts = llama::Prompts::new(model.clone(), context_length);
    server.metrics.load_seconds.set(began.elapsed().as_secs_f64());
    server.prompts.get_or_init(|| prompts);
    tracing::info!(slots = args.slots, context_length, threads, "serving");
    Scheduler::new(backend, args.slots as usize, &server.metrics).run(queue)
}
