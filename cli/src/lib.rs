//! `kubectl weir`.

mod batch;
mod cluster;
pub mod complete;
mod explain;
mod key;
mod output;
pub mod replay;
mod rollout;
mod service;
mod text_file;
mod top;
pub mod trace;
mod usage;
mod wait;

use clap::{Parser, Subcommand};

/// Weir's plugin for kubectl
#[derive(Parser)]
#[command(name = "kubectl-weir", bin_name = "kubectl weir", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: cluster::Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show a live table of services and their pods
    Top(top::Args),
    /// Say why a service has its level and its count, what was learned, and what to change
    Explain(explain::Args),
    /// Follow a service through scheduling, download and load, until its latest spec serves
    Wait(wait::Args),
    /// Compare, promote or undo a service's revisions
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Make or revoke a Caller's key
    #[command(subcommand)]
    Key(key::Command),
    /// Print what each caller has used of each service in a month, and what that cost
    Usage(usage::Args),
    /// Run a file of OpenAI's batch lines as flex work, and write their answers. Run it again to resume
    Batch(batch::Args),
    /// Simulate a request trace under Weir's policy and others, or a fleet on one pool of GPUs
    Replay(replay::Args),
}

impl Cli {
    /// Returns what to print.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(&self) -> anyhow::Result<String> {
        match &self.command {
            Command::Top(args) => top::run(&self.connection, args).await,
            Command::Explain(args) => explain::run(&self.connection, args).await,
            Command::Wait(args) => wait::run(&self.connection, args).await,
            Command::Rollout(command) => rollout::run(&self.connection, command).await,
            Command::Key(command) => key::run(&self.connection, command).await,
            Command::Usage(args) => usage::run(&self.connection, args).await,
            Command::Batch(args) => batch::run(&self.connection, args).await,
            Command::Replay(args) => replay::run(args),
        }
    }
}
