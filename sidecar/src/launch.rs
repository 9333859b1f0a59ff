//! `launch`: the first process of the engine's container, the only place where the engine's GPUs are visible.
//!
//! It stays as the engine's parent. As PID 1 an engine with no handler of its own would ignore SIGTERM, and hold
//! its GPU for the whole grace period.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};
use weir_protocol::resources::Resources;

use crate::control::{self, Order};
use crate::resources::{self, SamplerArgs};

const TELLING_LIMIT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The file that gets each sample, for the proxy to read
    #[arg(long, env = "WEIR_RESOURCES_FILE", value_name = "FILE")]
    resources_file: PathBuf,
    /// The proxy's control socket, to tell it that the engine is a new one
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    control_socket: Option<PathBuf>,
    #[command(flatten)]
    sampler: SamplerArgs,
    /// The engine's program and arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut termination = std::pin::pin!(weir_runtime::termination()?);
    let (program, arguments) = args.command.split_first().context("no command")?;
    if let Some(socket) = &args.control_socket {
        // A proxy that is not listening yet has no verdict to forget.
        let _ = tokio::time::timeout(TELLING_LIMIT, control::send(socket, Order::Launching)).await;
    }
    let engine = Command::new(program).args(arguments).spawn();
    let engine = Pid::from_child(&engine.with_context(|| format!("cannot start {}", program.display()))?);

    let mut warned = false;
    resources::sample_in_background(args.sampler, move |sample| {
        if let Err(error) = publish(&args.resources_file, &sample)
            && !std::mem::replace(&mut warned, true)
        {
            tracing::warn!(%error, "cannot write the resource sample");
        }
    });

    let mut stopping = false;
    loop {
        tokio::select! {
            () = &mut termination, if !stopping => {
                stopping = true;
                kill_process(engine, Signal::TERM)?;
            }
            _ = child_ended.recv() => {
                // PID 1 also inherits the engine's orphans.
                while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                    if pid == engine {
                        let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                        return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
                    }
                }
            }
        }
    }
}

/// By rename, so that the proxy never reads half a sample.
fn publish(path: &Path, sample: &Resources) -> std::io::Result<()> {
    let draft = path.with_added_extension("new");
    std::fs::write(&draft, serde_json::to_vec(sample)?)?;
    std::fs::rename(draft, path)
}
