//! `weir-sidecar fetch` beside one curl, from a server that limits each connection's rate and from one that does not.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tokio::process::Command;
use weir_testkit::usage::peak_resident_bytes;

use crate::contenders::Server;

const CASES: [(&str, &str, usize); 3] =
    [("10 MB/s", "narrow/10", 128), ("10 MB/s", "narrow/10", 512), ("none", "open/repo", 512)];

pub async fn run() -> anyhow::Result<()> {
    println!("| A connection's limit | File, MiB | curl, MB/s | Weir, MB/s | Weir ÷ curl | Weir's peak memory, MiB |");
    println!("|---|---|---|---|---|---|");
    for (limit, repository, mebibytes) in CASES {
        let (served, target) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let mut model = vec![0; mebibytes << 20];
        fastrand::fill(&mut model);
        std::fs::write(served.path().join("model"), &model)?;
        let hub = Server::ours("weir-testkit", &format!("mirror --folder {}", served.path().display()), served).await?;

        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--noproxy", "*", "--output"]).arg(target.path().join("by-curl"));
        let (theirs, _) = measure(curl.arg(format!("http://{}/{repository}/resolve/main/model", hub.address))).await?;
        let mut fetch = Command::new(std::env::current_exe()?.with_file_name("weir-sidecar"));
        fetch.args([
            "fetch",
            "--hub-url",
            &format!("http://{}", hub.address),
            "--source",
            &format!("hf://{repository}/model"),
        ]);
        let (ours, peak) = measure(fetch.arg("--model-dir").arg(target.path()).env("NO_PROXY", "*")).await?;
        ensure!(std::fs::read(target.path().join("model"))? == model, "the download is not the file");

        let [theirs, ours] = [theirs, ours].map(|time| model.len() as f64 / 1e6 / time.as_secs_f64());
        let peak = peak as f64 / f64::from(1 << 20);
        println!("| {limit} | {mebibytes} | {theirs:.0} | {ours:.0} | {:.2} | {peak:.0} |", ours / theirs);
    }
    Ok(())
}

/// Its time and its peak memory.
async fn measure(command: &mut Command) -> anyhow::Result<(Duration, u64)> {
    let began = Instant::now();
    let mut child = command.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    let (pid, mut peak) = (child.id().context("it has ended at once")?, 0);
    loop {
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(20), child.wait()).await {
            ensure!(status?.success(), "{command:?} failed");
            return Ok((began.elapsed(), peak));
        }
        peak = peak_resident_bytes(pid).unwrap_or(peak);
    }
}
