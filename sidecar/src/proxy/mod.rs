//! `proxy`: admits requests to the engine's slots, meters the answers, and grades the pod.

mod admin;
mod drain;
mod engine;
mod engine_metrics;
mod forward;
mod grade;
mod grpc;
mod keys;
mod ledger;
mod metrics;
mod request;
mod routes;
mod sample;
mod stall;
mod state;
mod statistics;
mod stream;
mod ticket;
mod views;
mod window;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::value_parser;
use http::uri::{Authority, Uri};
use weir_protocol::health::Thresholds;
use weir_relay::http::lifecycle::Phase;
use weir_relay::http::listener;
use weir_protocol::priority::Priority;

use crate::resources::SamplerArgs;
use engine_metrics::EngineKind;
use state::Proxy;

#[derive(clap::Args)]
pub struct Args {
    /// The engine's address, such as http://127.0.0.1:8000
    #[arg(long, env = "WEIR_UPSTREAM", value_name = "URL", value_parser = parse_upstream)]
    upstream: Authority,
    /// Where to take inference requests
    #[arg(long, env = "WEIR_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Where to serve probes, metrics and the load report
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:9090")]
    admin_listen: SocketAddr,
    /// Requests that the engine runs at once
    #[arg(long, env = "WEIR_SLOTS", value_name = "N", value_parser = value_parser!(u32).range(1..=4096))]
    slots: u32,
    /// Whose metric names to read
    #[arg(long, env = "WEIR_ENGINE", value_name = "KIND", default_value = "custom")]
    engine: EngineKind,
    /// How long the engine may make no progress before it counts as stalled
    #[arg(long, env = "WEIR_STALL_TIMEOUT", value_name = "D", default_value = "60s", value_parser = humantime::parse_duration)]
    stall_timeout: Duration,
    /// The highest Weir-Priority that is honoured
    #[arg(long, env = "WEIR_MAX_PRIORITY", value_name = "PRIORITY", default_value = "high")]
    max_priority: Priority,
    /// Callers whose answers are left out of the means
    #[arg(long, env = "WEIR_PROBE_CALLERS", value_name = "NAME,…", value_delimiter = ',')]
    probe_callers: Vec<String>,
    /// A folder with one API key in each file. Without it, no key is needed
    #[arg(long, env = "WEIR_API_KEYS_DIR", value_name = "DIR")]
    api_keys_dir: Option<PathBuf>,
    /// The name in Extra-Usage [default: the host's]
    #[arg(long, env = "WEIR_POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,
    /// Requests that may wait for a slot. Past it, the answer is 429
    #[arg(long, env = "WEIR_MAX_QUEUE", value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(..=10_000))]
    max_queue: u32,
    /// How long a request may wait for a slot. Past it, the answer is 503
    #[arg(long, env = "WEIR_MAX_WAIT", value_name = "D", default_value = "5m", value_parser = humantime::parse_duration)]
    max_wait: Duration,
    /// The largest request body. Past it, the answer is 413
    #[arg(long, env = "WEIR_MAX_BODY_BYTES", value_name = "N", default_value_t = weir_protocol::pod::MAX_BODY_BYTES)]
    max_body_bytes: usize,
    /// The most bytes in all the bodies that have not yet gone to the engine. Past it, the answer is 429
    #[arg(long, env = "WEIR_MAX_QUEUE_BYTES", value_name = "N", default_value_t = 128 << 20)]
    max_queue_bytes: usize,
    /// Warning above this many requests in flight per 100 slots
    #[arg(long, env = "WEIR_WARNING_LOAD_PERCENT", value_name = "N", default_value_t = Thresholds::DEFAULT.warning_percent)]
    warning_load_percent: u32,
    /// Critical from this many requests in flight per 100 slots
    #[arg(long, env = "WEIR_CRITICAL_LOAD_PERCENT", value_name = "N", default_value_t = Thresholds::DEFAULT.critical_percent)]
    critical_load_percent: u32,
    /// Where `launch` writes its samples. Without it, the proxy samples its own cgroup and GPUs
    #[arg(long, env = "WEIR_RESOURCES_FILE", value_name = "FILE")]
    resources_file: Option<PathBuf>,
    /// A Unix socket to create for `drain` and `await-drain`
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    control_socket: Option<PathBuf>,
    #[command(flatten)]
    sampler: SamplerArgs,
}

fn parse_upstream(text: &str) -> Result<Authority, &'static str> {
    let uri = text.parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http") && uri.path() == "/");
    uri.and_then(|uri| uri.into_parts().authority).ok_or("write it as http://HOST:PORT, with no path")
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let termination = weir_runtime::termination()?;
    weir_runtime::raise_open_file_limit()?;
    let proxy = Arc::new(Proxy::new(&args)?);
    let inference = weir_runtime::listen("inference", args.listen).await?;
    let admin = weir_runtime::listen("admin", args.admin_listen).await?;
    if let Some(path) = &args.control_socket {
        tokio::spawn(drain::serve_hooks(drain::bind(path)?, proxy.clone()));
    }
    sample::follow(args.resources_file, args.sampler, proxy.clone());
    tokio::spawn(engine::watch(proxy.clone()));
    tokio::spawn(engine_metrics::watch(proxy.clone(), args.engine));
    tokio::spawn(stall::watch(proxy.clone(), args.stall_timeout));
    tokio::spawn(axum::serve(admin, admin::router(proxy.clone())?).into_future());
    tokio::spawn(listener::serve(inference, proxy.clone()));

    termination.await;
    proxy.lifecycle.advance(Phase::Closing);
    proxy.lifecycle.reached(Phase::Drained).await;
    Ok(())
}
