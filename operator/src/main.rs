//! `weir-operator`: runs, grades and scales every InferenceService.

mod cache;
mod children;
mod collect;
mod grade;
mod pods;
mod reconcile;
mod status;
mod supervisor;
#[cfg(test)]
mod testing;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use clap::Parser;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::task::JoinSet;

use cache::Cache;
use supervisor::Context;

/// The field manager, the Lease's name and the source of Events.
const NAME: &str = "weir-operator";
const LEASE_SECONDS: u64 = 12;
const RENEW_SECONDS_BEFORE_EXPIRY: u64 = 6;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Parser)]
#[command(version, about)]
struct Args {
    /// Where to serve the probes
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// This replica's name in the leader's Lease [default: a random one]
    #[arg(long, env = "WEIR_IDENTITY", value_name = "NAME")]
    identity: Option<String>,
    #[command(flatten)]
    settings: children::Settings,
    #[command(flatten)]
    common: weir_runtime::CommonArgs,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let args = Args::parse();
    args.common.run(operate(&args)).await
}

async fn operate(args: &Args) -> anyhow::Result<ExitCode> {
    let mut termination = std::pin::pin!(weir_runtime::termination()?);
    weir_runtime::raise_open_file_limit()?;
    let client = kube::Client::try_default().await?;
    let (cache, mut new_services) = Cache::watch(&client);
    let listener = weir_runtime::listen("probes", args.listen).await?;
    tokio::spawn(axum::serve(listener, probes(cache.clone())).into_future());
    tokio::select! {
        () = cache.synced() => {}
        () = &mut termination => return Ok(ExitCode::SUCCESS),
    }

    let identity = args.identity.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let lease = LeaseManagerBuilder::new(client.clone(), NAME)
        .with_namespace(client.default_namespace())
        .with_identity(identity);
    let lease = lease.with_duration(LEASE_SECONDS).with_grace(RENEW_SECONDS_BEFORE_EXPIRY).build().await?;
    let (leading, lease_task) = lease.watch().await;
    let context = Arc::new(Context { client, reports: collect::client()?, settings: args.settings.clone(), leading });

    let mut supervisors = JoinSet::new();
    loop {
        tokio::select! {
            Some(objects) = new_services.recv() => drop(supervisors.spawn(supervisor::run(context.clone(), objects))),
            Some(_) = supervisors.join_next() => {}
            () = &mut termination => break,
        }
    }
    // The Lease is released once nothing that could write holds `leading`.
    supervisors.shutdown().await;
    drop(context);
    tokio::time::timeout(RELEASE_TIMEOUT, lease_task).await???;
    Ok(ExitCode::SUCCESS)
}

/// Ready means that the caches are full. A replica that does not lead is ready too.
fn probes(cache: Arc<Cache>) -> Router {
    let ready = async move || if cache.is_synced() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Router::new().route("/livez", get("ok")).route("/readyz", get(ready))
}
