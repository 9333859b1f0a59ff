//! Time to the first token behind the gateway and behind HAProxy. Each has pods of its own, and all run at once.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;
use weir_cli::trace::Trace;
use weir_simulator::mean_work;

use crate::contenders::Server;
use crate::figures::percentile;
use crate::replay::{self, Answer};
use crate::traces::{self, CONVERSATION, MOONCAKE};

/// Arrivals, engines and the target all run this many times as fast, and the results are scaled back.
const SPEED: f64 = 3.0;
/// The count of pods is the least at which the work, with no cache, fills them to at most this.
const FILL: f64 = 0.8;
const CACHE_TOKENS: u32 = 1_000_000;

#[derive(Clone, Copy)]
enum Router {
    Haproxy { balance: &'static str },
    Weir { gateways: usize },
}

const ROUTERS: [(&str, Router); 4] = [
    ("HAProxy, random", Router::Haproxy { balance: "random(1)" }),
    ("HAProxy, leastconn", Router::Haproxy { balance: "leastconn" }),
    ("Weir, one gateway", Router::Weir { gateways: 1 }),
    ("Weir, two gateways", Router::Weir { gateways: 2 }),
];

pub async fn run(folder: &Path) -> anyhow::Result<()> {
    println!(
        "| Trace | Router | Median, s | p95, s | p99, s | p95 ÷ random | p95 ÷ leastconn | Prefix hits |\n|---|---|---|---|---|---|---|---|"
    );
    for source in [CONVERSATION, MOONCAKE] {
        let trace = traces::first_ten_minutes(folder, source)?;
        let pods = (mean_work(&trace.arrivals, &trace.engine) / FILL).ceil() as usize;
        let runs = try_join_all(ROUTERS.map(|(_, router)| serve(&trace, pods, router))).await?;
        let at = |answers: &[Answer], percent| percentile(answers.iter().map(|answer| answer.first_token), percent);
        let prompt_tokens: f64 = trace.arrivals.iter().map(|arrival| f64::from(arrival.prompt_tokens)).sum();
        for ((router, _), answers) in ROUTERS.iter().zip(&runs) {
            let [median, p95, p99] = [50, 95, 99].map(|percent| at(answers, percent));
            let hits = answers.iter().map(|answer| answer.cached_tokens).sum::<f64>() / prompt_tokens * 100.0;
            let [to_random, to_leastconn] = [0, 1].map(|peer| p95 / at(&runs[peer], 95));
            println!(
                "| {}, {pods} pods | {router} | {median:.2} | {p95:.2} | {p99:.2} | {to_random:.2} | {to_leastconn:.2} | {hits:.1}% |",
                source.0
            );
        }
    }
    Ok(())
}

async fn serve(trace: &Trace, pods: usize, router: Router) -> anyhow::Result<Vec<Answer>> {
    let (mut engines, mut sidecars, mut fronts, slots) = (Vec::new(), Vec::new(), Vec::new(), trace.engine.slots);
    for _ in 0..pods {
        let flags = format!("engine --cache-tokens {CACHE_TOKENS} {}", replay::engine_flags(&trace.engine, SPEED));
        let engine = Server::ours("weir-testkit", &flags, tempfile::tempdir()?).await?;
        let flags = format!("proxy --upstream http://{} --slots {slots} --max-queue 10000", engine.address);
        sidecars.push(Server::ours("weir-sidecar", &flags, tempfile::tempdir()?).await?);
        engines.push(engine);
    }
    let addresses: Vec<_> = sidecars.iter().map(|sidecar| sidecar.address).collect();
    match router {
        Router::Haproxy { balance } => {
            let servers: String =
                addresses.iter().map(|address| format!("\n server pod{} {address}", address.port())).collect();
            fronts.push(Server::balancer(&format!("balance {balance}{servers}"), 4096).await?);
        }
        Router::Weir { gateways } => {
            let target = json!({"timeToFirstToken": format!("{:.0}ms", 2000.0 / SPEED)});
            let service = json!({"slots": slots, "pods": addresses, "queue": {"maxLength": 10_000}, "target": target});
            fronts = try_join_all((0..gateways).map(|_| Server::gateway(service.clone()))).await?;
        }
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    replay::send(trace, &fronts.iter().map(|front| format!("http://{}/v1", front.address)).collect::<Vec<_>>(), SPEED)
        .await
}
