//! Weir's published figures, each beside its peers in one run. `docs/benchmarks.md` has the method.

mod bare_proxy;
mod contenders;
mod figures;
mod load;
mod metrics_api;
mod sidecar;

use std::net::SocketAddr;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// The sidecar beside nginx, HAProxy and a bare hyper proxy
    Sidecar {
        /// Each figure is the median of this many turns
        #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=99))]
        rounds: u32,
    },
    /// The custom metrics API with 1,000 pods, beside nginx serving the same bytes
    MetricsApi,
    #[command(hide = true)]
    BareProxy { listen: SocketAddr, upstream: SocketAddr },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    weir_runtime::raise_open_file_limit()?;
    match Command::parse() {
        Command::Sidecar { rounds } => sidecar::run(rounds).await,
        Command::MetricsApi => metrics_api::run().await,
        Command::BareProxy { listen, upstream } => bare_proxy::run(listen, upstream).await,
    }
}
