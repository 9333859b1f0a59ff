//! Weir's published figures, each beside its peers in one run. `docs/benchmarks.md` has the method.

mod bare_proxy;
mod cluster;
mod contenders;
mod download;
mod figures;
mod fleet;
mod gateway;
mod hardship;
mod load;
mod metrics_api;
mod replay;
mod rhythms;
mod routing;
mod scaling;
mod server;
mod sidecar;
mod traces;
mod trials;
mod waiting;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// The sidecar beside nginx, HAProxy and a bare hyper proxy
    Sidecar {
        /// Each figure is the median of this many turns
        #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..=99))]
        rounds: u32,
    },
    /// The gateway with keys, limits and usage on, beside nginx and LiteLLM's proxy
    Gateway(gateway::Args),
    /// weir-server beside llama-server
    Server(server::Args),
    /// The custom metrics API with 1,000 pods, beside nginx serving the same bytes
    MetricsApi,
    /// The gateway's memory with 10,000 requests waiting, beside HAProxy's
    Waiting,
    /// Numbered requests through gateways and sidecars, beside bad clients and failing engines
    Hardship {
        #[arg(long, default_value_t = 1_000_000)]
        requests: u64,
    },
    /// A model's download beside curl's
    Download,
    /// Simulated rollouts: how often a good revision is rolled back, and how soon a bad one
    Trials,
    /// The gateway's routing beside HAProxy's, on slices of two traces in this folder
    Routing { traces: PathBuf },
    /// Weir's policy beside its peers', simulated on the five traces in this folder
    Scaling { traces: PathBuf },
    /// Made-up loads that are steady or repeat, simulated beside the cheapest fixed count
    Rhythms,
    /// The fleet in this folder, simulated service by service and on one pool
    Fleet { traces: PathBuf },
    /// On the cluster of the current kubeconfig: waking from zero, and a burst beside the real HPA
    Reaction,
    /// On the cluster of the current kubeconfig: what callers get from failing pods, and how soon status says so
    Verdict,
    /// On the cluster of the current kubeconfig: three slices of a trace in this folder on one pool, beside their simulation
    Reality { traces: PathBuf },
    /// On the cluster of the current kubeconfig, with Weir's CRD and no controllers: the operator with 5,000 services
    Operator,
    /// On the cluster of the current kubeconfig: every program's memory and open files under mixed load
    Soak {
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=1440))]
        minutes: u32,
    },
    #[command(hide = true)]
    BareProxy { listen: SocketAddr, upstream: SocketAddr },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    weir_runtime::raise_open_file_limit()?;
    match Command::parse() {
        Command::Sidecar { rounds } => sidecar::run(rounds).await,
        Command::Gateway(args) => gateway::run(&args).await,
        Command::Server(args) => server::run(&args).await,
        Command::MetricsApi => metrics_api::run().await,
        Command::Waiting => waiting::run().await,
        Command::Hardship { requests } => hardship::run(requests).await,
        Command::Download => download::run().await,
        Command::Trials => {
            trials::run();
            Ok(())
        }
        Command::Routing { traces } => routing::run(&traces).await,
        Command::Scaling { traces } => scaling::run(&traces),
        Command::Rhythms => {
            rhythms::run();
            Ok(())
        }
        Command::Fleet { traces } => fleet::run(&traces),
        Command::Reaction => cluster::reaction::run().await,
        Command::Verdict => cluster::verdict::run().await,
        Command::Reality { traces } => cluster::reality::run(&traces).await,
        Command::Operator => cluster::operator::run().await,
        Command::Soak { minutes } => cluster::soak::run(minutes).await,
        Command::BareProxy { listen, upstream } => bare_proxy::run(listen, upstream).await,
    }
}
