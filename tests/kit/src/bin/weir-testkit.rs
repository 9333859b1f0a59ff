//! The test helpers as one program, so that they can run in pods.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use weir_testkit::{client, engine, mirror, numbered, tally};

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: weir_runtime::CommonArgs,
}

#[derive(Subcommand)]
enum Command {
    /// A fake OpenAI-compatible engine. It dies at once on SIGTERM, as vLLM does
    Engine(engine::Args),
    /// Serve a folder as every repository of a model hub
    Mirror(mirror::Args),
    /// Ask one question and print the answer
    Ask(client::AskArgs),
    /// Keep some streamed requests in flight, and fail if any fails
    Load(client::LoadArgs),
    /// Keep numbered streams in flight, and tell what became of each
    Numbered(numbered::Args),
    /// Keep one caller's streams in flight, and print as JSON how many were answered and refused
    Tally(tally::Args),
    /// Send one request and print the answer's status and body
    Send(client::SendArgs),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let program = async {
        match command {
            Command::Engine(args) => engine::run(args).await?,
            Command::Mirror(args) => mirror::run(args).await?,
            Command::Ask(args) => client::ask(args).await?,
            Command::Load(args) => client::load(args).await?,
            Command::Numbered(args) => numbered::run(args).await?,
            Command::Tally(args) => println!("{}", serde_json::to_string(&tally::run(&args).await?)?),
            Command::Send(args) => client::send(args).await?,
        }
        Ok(ExitCode::SUCCESS)
    };
    common.run(program).await
}
