//! What the sidecar costs, with all its metering on, beside proxies that only forward.

use std::time::Duration;

use crate::contenders::{Contender, Server, divide_cores};
use crate::figures::median;
use crate::load;

const CONTENDERS: [Contender; 4] = [Contender::Nginx, Contender::Haproxy, Contender::BareHyper, Contender::Weir];
const FIGURES: [&str; 5] = [
    "Added median latency, µs",
    "CPU per request, µs",
    "CPU per token, µs",
    "Memory at rest, MiB",
    "Memory per open stream, KiB",
];
const STREAMS: u32 = 256;
const SPREAD: Duration = Duration::from_millis(600);

struct StreamCost {
    cpu: Duration,
    added_bytes: f64,
}

pub async fn run(rounds: u32) -> anyhow::Result<()> {
    let core = divide_cores()?;
    let (instant, paced) = (Server::engine(1e12).await?, Server::engine(50.0).await?);
    let mut turns = CONTENDERS.map(|_| Vec::new());
    for round in 0..rounds as usize {
        // Each goes first in its turn, so that drift in the machine favours none.
        for index in (0..CONTENDERS.len()).map(|offset| (round + offset) % CONTENDERS.len()) {
            turns[index].push(turn(CONTENDERS[index], &instant, &paced, core).await?);
        }
    }
    println!(
        "| | nginx | HAProxy | Bare hyper | Weir | Weir ÷ the better of nginx and HAProxy |\n|---|---|---|---|---|---|"
    );
    for (figure, name) in FIGURES.iter().enumerate() {
        let [nginx, haproxy, hyper, weir] = turns.each_ref().map(|turns| median(turns.iter().map(|turn| turn[figure])));
        println!("| {name} | {nginx:.1} | {haproxy:.1} | {hyper:.1} | {weir:.1} | {:.2} |", weir / nginx.min(haproxy));
    }

    let slow = Server::engine(5.0).await?;
    let cost_of = async |streams| stream_cost(&Server::proxy(Contender::Weir, &slow, core).await?, streams, 25).await;
    let (few, many) = (cost_of(STREAMS).await?, cost_of(STREAMS * 10).await?);
    let (cpu, memory) = (many.cpu.div_duration_f64(few.cpu), many.added_bytes / few.added_bytes);
    println!("\nTen times the streams cost Weir {cpu:.1} times the CPU and {memory:.1} times the memory.");
    Ok(())
}

/// One value for each of [`FIGURES`], from new processes.
async fn turn(contender: Contender, instant: &Server, paced: &Server, core: usize) -> anyhow::Result<[f64; 5]> {
    const CONNECTIONS: usize = 16;
    const EACH: usize = 1000;
    const TOKENS: usize = 75;
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let latency = async |server: &Server| {
        anyhow::Ok(median(load::small_answers(server.address, 1, 3000).await?.into_iter().map(micros)))
    };

    let proxy = Server::proxy(contender, instant, core).await?;
    let added_latency = latency(&proxy).await? - latency(instant).await?;
    let at_rest = proxy.resident_bytes()?;
    let before = proxy.cpu_time()?;
    load::small_answers(proxy.address, CONNECTIONS, EACH).await?;
    let per_request = micros(proxy.cpu_time()? - before) / (CONNECTIONS * EACH) as f64;
    drop(proxy);

    let streams = stream_cost(&Server::proxy(contender, paced, core).await?, STREAMS, TOKENS).await?;
    let per_token = micros(streams.cpu) / f64::from(STREAMS) / TOKENS as f64;
    Ok([
        added_latency,
        per_request,
        per_token,
        at_rest / f64::from(1 << 20),
        streams.added_bytes / f64::from(STREAMS) / 1024.0,
    ])
}

async fn stream_cost(proxy: &Server, streams: u32, tokens: usize) -> anyhow::Result<StreamCost> {
    load::streams(proxy.address, 1, 1, Duration::ZERO).await?;
    let (cpu, bytes) = (proxy.cpu_time()?, proxy.resident_bytes()?);
    let while_all_are_open = async {
        tokio::time::sleep(SPREAD * 2).await;
        proxy.resident_bytes()
    };
    let ((), open_bytes) = tokio::try_join!(load::streams(proxy.address, streams, tokens, SPREAD), while_all_are_open)?;
    Ok(StreamCost { cpu: proxy.cpu_time()? - cpu, added_bytes: open_bytes - bytes })
}
