//! `weir-operator`: runs, grades and scales every InferenceService.

pub mod board;
mod cache;
mod children;
mod collect;
pub mod custom_metrics;
mod election;
mod faults;
mod gateways;
mod grade;
mod history;
mod learned;
mod metrics;
mod mounts;
mod page;
mod pods;
mod queues;
mod reconcile;
mod rollout;
mod round;
mod routes;
mod scaling;
mod sockets;
mod startup;
mod status;
mod supervisor;
#[cfg(test)]
mod testing;
mod turns;
mod writer;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use board::Board;
use cache::Cache;
use election::Election;
use gateways::Gateways;
use metrics::Metrics;
use supervisor::Context;
use turns::Turns;

/// The field manager, the Lease's name and the source of Events.
const NAME: &str = "weir-operator";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// Readers are answered until the Service has dropped this pod.
const LINGER: Duration = Duration::from_secs(2);

#[derive(Parser)]
#[command(version, about)]
pub struct Args {
    /// Where to serve the probes, the status page, /stats and /metrics
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve no status page
    #[arg(long, env = "WEIR_NO_STATUS_PAGE")]
    no_status_page: bool,
    /// This replica's name in the leader's Lease [default: a random one]
    #[arg(long, env = "WEIR_IDENTITY", value_name = "NAME")]
    identity: Option<String>,
    /// The address at which clients reach the gateways in this namespace. Without it, no service uses a gateway
    #[arg(long, env = "WEIR_GATEWAY_URL", value_name = "URL")]
    gateway_url: Option<reqwest::Url>,
    #[command(flatten)]
    scope: weir_watch::Scope,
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
    let (cache, mut new_services, mut watches) = Cache::watch(&client, &args.scope);
    let (board, metrics) = (Arc::new(Board::default()), Arc::new(Metrics::new()?));
    let (ready, readiness) = watch::channel(false);
    let listener = weir_runtime::listen("http", args.listen).await?;
    let router = routes::router(board.clone(), metrics.clone(), readiness, !args.no_status_page);
    tokio::spawn(axum::serve(listener, router).into_future());
    let mut has_certificate = custom_metrics::start(&args.custom_metrics, &client, &board).await?;
    let gateways = args.gateway_url.as_ref().map(|url| Gateways::watch(url, &client)).transpose()?;
    tokio::select! {
        () = cache.synced() => {}
        () = &mut termination => return Ok(ExitCode::SUCCESS),
    }

    let identity = args.identity.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let (mut election, (leads, leading)) = (Election::new(client.clone(), identity), watch::channel(false));
    let mut leadership = leading.clone();
    let (settings, turns) = (args.settings.clone(), Turns::default());
    let serves_custom_metrics = args.custom_metrics.is_enabled();
    let context =
        Arc::new(Context { client, turns, gateways, settings, serves_custom_metrics, leading, board, metrics });
    tokio::spawn(async move {
        // So that the first requests find every service on the board.
        sleep(supervisor::ROUND_PERIOD).await;
        ready.send_replace(has_certificate.wait_for(|&has| has).await.is_ok());
    });

    let mut supervisors = JoinSet::new();
    let supervise = async {
        loop {
            tokio::select! {
                Some(objects) = new_services.recv() => drop(supervisors.spawn(supervisor::run(context.clone(), objects))),
                Ok(()) = leadership.changed() => context.metrics.leader.set((*leadership.borrow()).into()),
                Some(_) = supervisors.join_next() => {}
                _ = watches.join_next() => anyhow::bail!("a watch has ended, so changes would go unseen"),
                () = &mut termination => return Ok(ExitCode::SUCCESS),
            }
        }
    };
    let outcome = tokio::select! {
        never = election.run(&leads) => match never {},
        outcome = supervise => outcome,
    };
    supervisors.shutdown().await;
    if let (Ok(Err(error)), ()) = tokio::join!(timeout(RELEASE_TIMEOUT, election.resign()), sleep(LINGER)) {
        tracing::warn!(%error, "cannot release the Lease, which will expire");
    }
    outcome
}
