//! `launch`: the first process of the engine's container, the only place where the engine's GPUs are visible.
//!
//! It stays as the engine's parent. As PID 1 an engine with no handler of its own would ignore SIGTERM, and hold
//! its GPU for the whole grace period. It also ends a stalled engine, so that the kubelet restarts the container. A
//! liveness probe cannot do that job, because it cannot tell a stalled engine from a proxy that hangs.

mod command;
pub mod install;
mod output;
mod process;
mod proxy_link;
pub mod resources;
mod vllm_parsers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use weir_protocol::crash;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::resources::Resources;

use command::{engine_command, require_llamacpp_gpu};
use output::Output;
use process::EngineProcess;
use proxy_link::ProxyLink;
use resources::SamplerArgs;
use vllm_parsers::ParserArgs;

const STALLED: &str = "The engine stopped making tokens, and was restarted. See `kubectl logs --previous -c engine`.";

#[derive(clap::Args)]
pub struct LaunchArgs {
    /// The file that gets each sample, for the proxy to read
    #[arg(long, env = "WEIR_RESOURCES_FILE", value_name = "FILE")]
    resources_file: PathBuf,
    /// The proxy's control socket, to tell it that the engine is a new one and to learn of a stall
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    control_socket: Option<PathBuf>,
    /// End the engine, and fail, when the proxy has found it stalled for this long without a break
    #[arg(long, env = "WEIR_RESTART_STALLED_AFTER", value_name = "D", default_value = "20s", value_parser = humantime::parse_duration)]
    restart_stalled_after: Duration,
    /// The engine is llama-server. Fail if it finds no GPU, where it would serve on the CPU
    #[arg(long, env = "WEIR_REQUIRE_LLAMACPP_GPU")]
    require_llamacpp_gpu: bool,
    /// Read the engine's output, and if it fails, fail with any cause that is recognised there
    #[arg(long, env = "WEIR_EXPLAIN_CRASH")]
    explain_crash: bool,
    #[command(flatten)]
    parsers: ParserArgs,
    #[command(flatten)]
    sampler: SamplerArgs,
    /// The engine's program and arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: LaunchArgs) -> anyhow::Result<ExitCode> {
    let mut termination = pin!(weir_runtime::termination()?);
    let proxy = ProxyLink { socket: args.control_socket };
    proxy.announce_launch().await;
    let command = || engine_command(&args.command, &args.sampler.driver_dir);
    if args.require_llamacpp_gpu {
        tokio::select! {
            found = require_llamacpp_gpu(command()?) => found?,
            () = &mut termination => return Ok(ExitCode::SUCCESS),
        }
    }
    let mut command = command()?;
    command.args(args.parsers.flags());
    let output = args.explain_crash.then(|| Output::of(&mut command)).transpose()?;
    let mut engine = EngineProcess::start(command)?;
    publish_samples(args.sampler, args.resources_file);

    let mut stall = pin!(proxy.await_stall(args.restart_stalled_after));
    tokio::select! {
        code = engine.exited() => return explained(code?, output).await,
        () = &mut stall => {
            tracing::warn!("the engine is stalled; ending it");
            engine.force_stop().await;
            return Err(Failure::new(Reason::EngineStalled, STALLED).into());
        }
        () = &mut termination => {}
    }

    // The pod is going. A stalled engine would wait for its stuck requests until the grace period ran out.
    // The question comes before the signal, because an engine that has stopped listening counts as down.
    if proxy.stalled_for().await.is_none() {
        engine.terminate();
        tokio::select! {
            code = engine.exited() => return Ok(code?.into()),
            () = stall => {}
        }
    }
    Ok(engine.force_stop().await.into())
}

async fn explained(code: u8, output: Option<Output>) -> anyhow::Result<ExitCode> {
    let Some(output) = output else { return Ok(code.into()) };
    // vLLM exits with 0 when its engine process has died.
    match output.cause().await {
        Some(cause) => {
            Err(Failure::new(Reason::EngineCrashed, crash::message("engine", code.into(), Some(&cause))).into())
        }
        None => Ok(code.into()),
    }
}

fn publish_samples(sampler: SamplerArgs, file: PathBuf) {
    let mut has_warned = false;
    resources::sample_in_background(sampler, move |sample| {
        if let Err(error) = publish(&file, &sample)
            && !has_warned
        {
            has_warned = true;
            tracing::warn!(%error, "cannot write the resource sample");
        }
    });
}

/// By rename, so that the proxy never reads half a sample.
fn publish(path: &Path, sample: &Resources) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, serde_json::to_vec(sample)?)?;
    std::fs::rename(draft, path)
}
