use std::process::ExitCode;

use clap::Parser;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let args = weir_operator::Args::parse();
    args.common.run(weir_operator::operate(&args)).await
}
