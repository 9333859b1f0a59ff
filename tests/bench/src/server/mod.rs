//! weir-server beside llama-server, with the same model, threads, slots and context, in turns.

mod loads;
mod texts;

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use crate::contenders::{Server, free_address};
use crate::figures::median;
use loads::{Load, ask};

const SLOTS: usize = 8;
const CONTEXT: usize = 4096;
const LOADS: [(&str, Load); 6] = [
    ("Tokens/s, 1 stream", Load::Streams(1)),
    ("Tokens/s, 4 streams", Load::Streams(4)),
    ("Tokens/s, 8 streams", Load::Streams(8)),
    ("Tokens/s, 8 streams that share a system prompt", Load::SharedPrompt),
    ("Tokens/s, editing a text", Load::Edit),
    ("Longest pause while a long prompt arrives, ms", Load::LongestPause),
];

#[derive(clap::Args)]
pub struct Args {
    model: PathBuf,
    llama_server: PathBuf,
    /// Each figure is the median of this many turns
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u8).range(1..=99))]
    rounds: u8,
    /// Only the rows whose names hold this
    #[arg(long, default_value = "")]
    only: String,
}

pub async fn run(args: &Args) -> Result<()> {
    let threads = std::thread::available_parallelism()?;
    let servers = start(args, threads.get()).await?;
    println!("{threads} threads, {SLOTS} slots of {CONTEXT} tokens\n");
    println!("| | weir-server | llama-server | Ratio | Its range |\n|---|---|---|---|---|");
    for (row, (name, load)) in LOADS.into_iter().enumerate().filter(|(_, (name, _))| name.contains(&args.only)) {
        compare(name, &servers, args.rounds, async |server, round| {
            load.measure(server, 1000 * (row + 1) + 10 * round).await
        })
        .await?;
    }
    compare("Peak memory, MiB", &servers, 1, async |server, _| Ok(server.peak_resident_bytes()? / f64::from(1 << 20)))
        .await?;
    let name = "Tokens/s, 1 stream beside a busy neighbour";
    if name.contains(&args.only) {
        compare(name, &servers, args.rounds.min(3), beside_a_neighbour).await?;
    }
    Ok(())
}

async fn start(args: &Args, threads: usize) -> Result<[Server; 2]> {
    let model = args.model.display();
    let flags = format!("--model {model} --threads {threads} --slots {SLOTS} --context-length {CONTEXT}");
    let ours = Server::ours("weir-server", &flags, tempfile::tempdir()?).await?;
    let (mut command, address) = (Command::new(&args.llama_server), free_address()?);
    let flags =
        format!("--threads {threads} --parallel {SLOTS} --ctx-size {} --port {}", SLOTS * CONTEXT, address.port());
    command.arg("--model").arg(&args.model).args(flags.split(' ')).stderr(Stdio::null());
    let servers = [ours, Server::start(command, address, tempfile::tempdir()?).await?];
    for server in &servers {
        let mut tries = 0;
        while let Err(error) = ask(server, json!({"messages": texts::question(0), "max_tokens": 8})).await {
            tries += 1;
            anyhow::ensure!(tries < 120, error);
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
    Ok(servers)
}

async fn compare(
    name: &str,
    servers: &[Server; 2],
    rounds: u8,
    measure: impl AsyncFn(&Server, usize) -> Result<f64>,
) -> Result<()> {
    let mut pairs = vec![[0.0; 2]; rounds.into()];
    for (round, pair) in pairs.iter_mut().enumerate() {
        for side in [round % 2, 1 - round % 2] {
            pair[side] = measure(&servers[side], round).await?;
        }
    }
    let [ours, theirs] = [0, 1].map(|side| median(pairs.iter().map(|pair| pair[side])));
    let ratios = || pairs.iter().map(|[ours, theirs]| ours / theirs);
    let (ratio, least, most) = (median(ratios()), ratios().fold(f64::MAX, f64::min), ratios().fold(0.0, f64::max));
    println!("| {name} | {ours:.0} | {theirs:.0} | {ratio:.2} | {least:.2}–{most:.2} |");
    Ok(())
}

/// One thread of this process spins meanwhile.
async fn beside_a_neighbour(server: &Server, round: usize) -> Result<f64> {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    IS_BUSY.store(true, Ordering::Relaxed);
    let neighbour = tokio::task::spawn_blocking(|| {
        while IS_BUSY.load(Ordering::Relaxed) {
            std::hint::black_box(());
        }
    });
    let speed = loads::chunks_per_second(server, 9000 + round, Duration::from_secs(10)).await;
    IS_BUSY.store(false, Ordering::Relaxed);
    neighbour.await?;
    speed
}
