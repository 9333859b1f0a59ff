//! `weir-operator`: runs, grades and scales every InferenceService.

pub mod board;
mod cache;
mod children;
mod collect;
pub mod custom_metrics;
mod gateways;
mod grade;
mod learned;
mod metrics;
mod pods;
mod queues;
mod reconcile;
mod round;
mod routes;
mod scaling;
mod startup;
mod status;
mod supervisor;
#[cfg(test)]
mod testing;
mod writer;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use board::Board;
use cache::Cache;
use gateways::Gateways;
use metrics::Metrics;
use supervisor::Context;

/// The field manager, the Lease's name and the source of Events.
const NAME: &str = "weir-operator";
const LEASE_SECONDS: u64 = 12;
const RENEW_SECONDS_BEFORE_EXPIRY: u64 = 6;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// Readers are answered until the Service has dropped this pod.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Parser)]
#[command(version, about)]
pub struct Args {
    /// Where to serve the probes, /stats and /metrics
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// This replica's name in the leader's Lease [default: a random one]
    #[arg(long, env = "WEIR_IDENTITY", value_name = "NAME")]
    identity: Option<String>,
    /// The address at which clients reach the gateways in this namespace. Without it, no service uses a gateway
    #[arg(long, env = "WEIR_GATEWAY_URL", value_name = "URL")]
    gateway_url: Option<reqwest::Url>,
    #[command(flatten)]
    settings: children::Settings,
    #[command(flatten)]
    custom_metrics: custom_metrics::Args,
    #[command(flatten)]
    pub common: weir_runtime::CommonArgs,
}

pub async fn operate(args: &Args) -> anyhow::Result<ExitCode> {
    let mut termination = std::pin::pin!(weir_runtime::termination()?);
    weir_runtime::raise_open_file_limit()?;
    let client = kube::Client::try_default().await?;
    let (cache, mut new_services) = Cache::watch(&client);
    let (board, metrics) = (Arc::new(Board::default()), Arc::new(Metrics::new()?));
    let (ready, readiness) = watch::channel(false);
    let listener = weir_runtime::listen("http", args.listen).await?;
    tokio::spawn(axum::serve(listener, routes::router(board.clone(), metrics.clone(), readiness)).into_future());
    let mut has_certificate = custom_metrics::start(&args.custom_metrics, &client, &board).await?;
    let reports = collect::client()?;
    let gateways = args.gateway_url.as_ref().map(|url| Gateways::watch(url, &client, &reports));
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
    let mut leadership = leading.clone();
    let settings = args.settings.clone();
    let serves_custom_metrics = args.custom_metrics.is_enabled();
    let context =
        Arc::new(Context { client, reports, gateways, settings, serves_custom_metrics, leading, board, metrics });
    tokio::spawn(async move {
        // So that the first requests find every service on the board.
        sleep(supervisor::ROUND_PERIOD).await;
        ready.send_replace(has_certificate.wait_for(|&has| has).await.is_ok());
    });

    let mut supervisors = JoinSet::new();
    loop {
        tokio::select! {
            Some(objects) = new_services.recv() => drop(supervisors.spawn(supervisor::run(context.clone(), objects))),
            Ok(()) = leadership.changed() => context.metrics.leader.set((*leadership.borrow()).into()),
            Some(_) = supervisors.join_next() => {}
            () = &mut termination => break,
        }
    }
    // The Lease is released once nothing that could write holds `leading`.
    supervisors.shutdown().await;
    drop((context, leadership));
    let (released, ()) = tokio::join!(timeout(RELEASE_TIMEOUT, lease_task), sleep(LINGER));
    released???;
    Ok(ExitCode::SUCCESS)
}
