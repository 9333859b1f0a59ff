//! `weir-gateway`: holds each service's requests in one queue, and sends each to the pod that will answer soonest.

mod callers;
mod catalog;
mod discovery;
mod http;
mod metrics;
mod request;
mod trail;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use weir_relay::http::lifecycle::Phase;
use weir_relay::http::memory::Budget;

use crate::discovery::writer::Writer;
use crate::http::gateway::Gateway;
use crate::http::origins::Origins;
use crate::request::shared::Shared;
use crate::trail::Trails;

/// The longest that the start waits for pods to be probed.
const FIRST_PROBES_LIMIT: Duration = Duration::from_secs(5);

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// Where to take inference requests
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where to serve probes, metrics and the report
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    admin_listen: SocketAddr,
    /// The container's memory limit. Connections and requests together get three quarters of it
    #[arg(long, env = "WEIR_MEMORY_LIMIT", value_name = "BYTES", default_value_t = 2 << 30)]
    memory_limit: usize,
    /// How long a client may take none of its answer before its connection is closed
    #[arg(long, env = "WEIR_READER_TIMEOUT", value_name = "D", default_value = "60s", value_parser = humantime::parse_duration)]
    reader_timeout: Duration,
    /// The memory for all requests that wait, up to half of --memory-limit. One service may take half of what is free; past that, the answer is 429
    #[arg(long, env = "WEIR_MAX_QUEUE_BYTES", value_name = "N", default_value_t = 1 << 30)]
    max_queue_bytes: usize,
    /// A JSON file of services and their sidecars, to follow in place of Kubernetes
    #[arg(long, env = "WEIR_SERVICES_FILE", value_name = "FILE")]
    services_file: Option<PathBuf>,
    /// Log one line for each request, with no prompt and no answer
    #[arg(long, env = "WEIR_ACCESS_LOG")]
    access_log: bool,
    #[command(flatten)]
    origins: Origins,
    #[command(flatten)]
    scope: weir_watch::Scope,
    #[command(flatten)]
    common: weir_runtime::CommonArgs,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    args.common.run(run(&args)).await
}

async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let mut termination = std::pin::pin!(weir_runtime::termination()?);
    weir_runtime::raise_open_file_limit()?;
    let memory = Budget::of_container(args.memory_limit);
    let for_queues = memory.part(args.max_queue_bytes.min(args.memory_limit / 2));
    let for_connections = memory.part(memory.limit() / 2);
    let gateway = Arc::new(Gateway::new(for_queues, args.origins.clone(), Trails::new(args.access_log)?)?);
    let admin = weir_runtime::listen("admin", args.admin_listen).await?;
    tokio::spawn(weir_relay::http::admin::serve(admin, http::admin::router(gateway.clone())));
    tokio::select! {
        discovered = discover(args, &gateway) => discovered?,
        () = &mut termination => return Ok(ExitCode::SUCCESS),
    }
    let inference = weir_runtime::listen("inference", args.listen).await?;
    tokio::spawn(weir_relay::http::listener::serve(inference, gateway.clone(), for_connections, args.reader_timeout));
    gateway.mark_started();

    termination.await;
    // Not before it has stopped listening, so that a request that is sent again reaches another gateway.
    let stop_holding = async {
        gateway.lifecycle.reached(Phase::Closing).await;
        gateway.shared.catalog.note_gateway_stopping();
    };
    tokio::join!(gateway.lifecycle.drain(|| gateway.quiet_for()), stop_holding);
    tokio::task::spawn_blocking(move || gateway.trails.flush()).await?;
    Ok(ExitCode::SUCCESS)
}

/// Returns once every service is known and its pods have been probed.
async fn discover(args: &Args, gateway: &Gateway) -> anyhow::Result<()> {
    let Shared { catalog, keys, callers, peers, .. } = &*gateway.shared;
    let writer =
        Writer { catalog: catalog.clone(), keys: keys.clone(), callers: callers.clone(), peers: peers.clone() };
    match &args.services_file {
        Some(path) => discovery::file::follow(path.clone(), writer).await?,
        None => discovery::cluster::follow(&args.scope, writer).await?,
    }
    if tokio::time::timeout(FIRST_PROBES_LIMIT, gateway.shared.catalog.until_all_probed()).await.is_err() {
        tracing::warn!("starting to serve before every pod has been probed");
    }
    Ok(())
}
