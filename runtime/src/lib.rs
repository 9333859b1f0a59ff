//! What every Weir program does at start-up and shutdown: one log format, one way to fail, one way to stop.

pub mod cgroup;
mod listener;

use std::path::PathBuf;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

pub use listener::listen;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The flags that all programs share.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct CommonArgs {
    /// The form of the log lines, which go to standard error
    #[arg(long, env = "WEIR_LOG_FORMAT", default_value = "text", global = true)]
    log_format: LogFormat,
    /// The least severe lines to log: error, warn, info, debug or trace
    #[arg(long, env = "WEIR_LOG_LEVEL", default_value = "info", global = true)]
    log_level: LevelFilter,
    /// A file to write a fatal error to, for Kubernetes to show in the pod's status
    #[arg(long, env = "WEIR_TERMINATION_LOG", value_name = "FILE", global = true)]
    termination_log: Option<PathBuf>,
}

impl CommonArgs {
    /// Sets up logging, runs the program, and reports its error if it has one.
    pub async fn run(&self, program: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
        let logger = tracing_subscriber::fmt().with_max_level(self.log_level).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => logger.init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        program.await.unwrap_or_else(|error| {
            let message = format!("{error:#}");
            tracing::error!("{message}");
            self.leave_message(&message);
            ExitCode::FAILURE
        })
    }

    /// For Kubernetes to show in the pod's status, once the program has ended.
    pub fn leave_message(&self, message: &str) {
        if let Some(Err(error)) = self.termination_log.as_ref().map(|path| std::fs::write(path, message)) {
            tracing::warn!(%error, "cannot write the termination log");
        }
    }
}

/// Starts listening for SIGTERM and SIGINT. The future ends at the first of them.
pub fn termination() -> std::io::Result<impl Future<Output = ()> + Send> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Some container runtimes leave the soft limit at 1,024, which is fewer connections than a full queue has.
pub fn raise_open_file_limit() -> std::io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}
