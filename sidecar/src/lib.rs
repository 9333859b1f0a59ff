//! `weir-sidecar`: everything that Weir runs in a model pod, apart from the engine.

mod adapter_folder;
mod control;
mod fetch;
mod launch;
pub mod proxy;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use control::{AwaitDrainArgs, DrainArgs, Order};
use fetch::FetchArgs;
use fetch::adapters::{self, AdaptersArgs};
use launch::LaunchArgs;
use launch::install::{self, InstallArgs};
use launch::resources::{self, SampleArgs};
use proxy::config::args::ProxyArgs;

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: weir_runtime::CommonArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Admit, meter and grade the requests to one engine
    Proxy(ProxyArgs),
    /// Run the engine, end it if it stalls, and sample its container's CPU, memory and GPUs
    Launch(LaunchArgs),
    /// Print samples of this container's CPU, memory and GPUs as JSON, one a second
    Sample(SampleArgs),
    /// Download the model if it is remote, and check it
    Fetch(FetchArgs),
    /// Download the adapters that a settings file lists, for as long as it runs
    FetchAdapters(AdaptersArgs),
    /// Copy this program and its C library to a volume, to run in the engine's container
    Install(InstallArgs),
    /// Tell the proxy to finish its requests, and wait until it has
    Drain(DrainArgs),
    /// Wait until the proxy has no more use for the engine
    AwaitDrain(AwaitDrainArgs),
}

// One thread: the proxy's work per request is small, and its CPU is taken from the engine's node.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let program = async {
        match command {
            Command::Launch(args) => return launch::run(args).await,
            Command::Proxy(args) => proxy::run(args).await?,
            Command::Sample(args) => resources::print(&args)?,
            Command::Fetch(args) => fetch::run(args, &common).await?,
            Command::FetchAdapters(args) => adapters::run(args).await?,
            Command::Install(args) => install::run(&args)?,
            Command::Drain(args) => control::send(&args.control_socket, Order::Drain).await?,
            Command::AwaitDrain(args) => control::await_drain(&args).await?,
        }
        Ok(ExitCode::SUCCESS)
    };
    common.run(program).await
}
