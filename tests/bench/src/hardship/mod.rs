//! Numbered requests through two gateways and four sidecars, beside bad clients and engines that fail in turn.

mod bad_clients;
pub mod faults;

use std::cell::Cell;
use std::collections::HashSet;
use std::net::SocketAddr;
use std::time::Instant;

use futures::future::join_all;
use serde_json::json;
use weir_testkit::client;

use crate::contenders::Server;
use crate::replay::MODEL;
use faults::Engines;

const PODS: usize = 4;
const SLOTS: usize = 64;
const CLIENTS: usize = 64;
const TOKENS: usize = 3;

/// What the well-behaved clients got.
#[derive(Default)]
struct Results {
    sent: Cell<u64>,
    /// Streams that had begun on an engine when it was killed, and were told so.
    cut_by_kills: Cell<u64>,
    failed: Cell<u64>,
}

pub async fn run(requests: u64) -> anyhow::Result<()> {
    let mut engines = Engines::start(PODS).await?;
    let mut sidecars = Vec::new();
    for engine in engines.addresses() {
        let flags = format!("proxy --upstream http://{engine} --slots {SLOTS}");
        sidecars.push(Server::ours("weir-sidecar", &flags, tempfile::tempdir()?).await?);
    }
    let pods: Vec<_> = sidecars.iter().map(|sidecar| sidecar.address).collect();
    let gateways = [Server::gateway(json!({"pods": pods})).await?, Server::gateway(json!({"pods": pods})).await?];
    let entrances = gateways.each_ref().map(|gateway| gateway.address);

    let (http, results, is_killing) = (client::http(true)?, Results::default(), Cell::new(false));
    let began = Instant::now();
    let clients = (0..CLIENTS).map(|index| behave(&http, entrances[index % 2], requests, &results, &is_killing));
    tokio::select! {
        _ = join_all(clients) => {}
        ended = engines.fail_in_turn(&pods, &is_killing) => ended?,
        ended = bad_clients::run(&entrances, &pods) => ended?,
    }
    let seconds = began.elapsed().as_secs();

    let started = engines.started().await?;
    let run_twice = started.len() - started.iter().collect::<HashSet<_>>().len();
    println!("| Of {} well-behaved requests in {seconds} s | |\n|---|---|", results.sent.get());
    println!("| Lost or cut | {} |", results.failed.get());
    println!("| Run twice, of the {} that engines recorded | {run_twice} |", started.len());
    println!("| Streams that had begun on an engine that was killed | {} |", results.cut_by_kills.get());
    for (name, proxies) in [("gateway", &gateways[..]), ("sidecar", &sidecars)] {
        // A proxy that has died has no peak, which fails the benchmark.
        let peaks: Vec<_> = proxies.iter().map(Server::peak_resident_bytes).collect::<Result<_, _>>()?;
        println!("| A {name}'s peak, MiB | {:.0} |", peaks.into_iter().fold(0.0, f64::max) / f64::from(1 << 20));
    }
    engines.print_notices();
    Ok(())
}

/// Sends requests one after another, streamed and not, until all clients together have sent `requests`.
async fn behave(
    http: &reqwest::Client,
    gateway: SocketAddr,
    requests: u64,
    results: &Results,
    is_killing: &Cell<bool>,
) {
    let url = format!("http://{gateway}/v1/completions");
    while results.sent.get() < requests {
        let number = results.sent.replace(results.sent.get() + 1);
        let is_streamed = number.is_multiple_of(2);
        let body = json!({"model": MODEL, "user": number.to_string(), "stream": is_streamed, "max_tokens": TOKENS});
        let answer = async { http.post(&url).json(&body).send().await?.text().await };
        let answer = answer.await.unwrap_or_else(|error| format!("{error:?}"));
        let tokens = answer.matches("wé").count();
        if tokens == TOKENS && (!is_streamed || answer.ends_with("data: [DONE]\n\n")) {
            continue;
        }
        if is_killing.get() && tokens > 0 && answer.contains("engine_failed") {
            results.cut_by_kills.update(|count| count + 1);
        } else {
            results.failed.update(|count| count + 1);
            eprintln!("request {number} got: {answer}");
        }
    }
}
