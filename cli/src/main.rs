use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use weir_cli::replay;

/// Weir's plugin for kubectl
#[derive(Parser)]
#[command(name = "kubectl-weir", bin_name = "kubectl weir", version)]
enum Command {
    /// Simulate a request trace under Weir's policy and others, and print what each costs
    Replay(replay::Args),
}

fn main() -> ExitCode {
    let Command::Replay(args) = Command::parse();
    match replay::run(&args).and_then(|text| Ok(std::io::stdout().write_all(text.as_bytes())?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
