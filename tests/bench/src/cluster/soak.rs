//! Every program's memory and open files under mixed load, while other services come and go.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::sleep;
use weir_testkit::client::http;
use weir_testkit::usage::anonymous_bytes;

use super::Subject;

const SAMPLES: u32 = 6;
const PROGRAMS: [&str; 4] = ["weir-operator", "weir-gateway", "weir-sidecar", "weir-server"];
const WORDS: [&str; 8] = ["river", "stone", "mill", "heron", "north", "salt", "lamp", "bridge"];

pub async fn run(minutes: u32) -> Result<()> {
    let engine = json!({"contextLength": 256, "args": ["--threads", "1"]});
    let real =
        Subject::of_spec("real", json!({"model": {"source": "hf://a/b/smollm2.gguf"}, "engine": engine})).await?;
    let fake = Subject::start("fake", 2, "--tokens-per-second 50", json!({})).await?;
    let (processes, sent) = (processes()?, Cell::new(0));
    let sample = async {
        let mut rows: Vec<_> = processes.iter().map(|(name, _)| format!("| {name} |")).collect();
        for _ in 0..SAMPLES {
            sleep(Duration::from_secs(60) * minutes / SAMPLES).await;
            for (row, (_, pid)) in rows.iter_mut().zip(&processes) {
                let files = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
                *row += &format!(" {:.1}, {files} |", anonymous_bytes(*pid)? as f64 / f64::from(1 << 20));
            }
            eprintln!("{}\n", rows.join("\n"));
        }
        anyhow::Ok(rows)
    };
    let fake_clients = futures::future::try_join_all((0..4).map(|_| ask_on(&fake, 300, &sent)));
    let load = async { tokio::try_join!(ask_on(&real, 4000, &sent), fake_clients, churn()) };
    let rows = tokio::select! {
        rows = sample => rows?,
        ended = load => return ended.and(Err(anyhow::anyhow!("the load ended early"))),
    };
    let times: String = (1..=SAMPLES).map(|sample| format!(" {} min |", minutes * sample / SAMPLES)).collect();
    println!("| Anonymous MiB, open files |{times}\n|---|{}\n{}", "---|".repeat(SAMPLES as usize), rows.join("\n"));
    println!("\n{} requests were sent.", sent.get());
    Ok(())
}

/// The launcher runs under its loader's name.
fn processes() -> Result<Vec<(&'static str, u32)>> {
    let named = fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        let program = PROGRAMS.into_iter().find(|program| *program == name.trim_end());
        Some((
            program.or((name == "ld.so\n").then_some("weir-sidecar launch"))?,
            entry.file_name().to_str()?.parse().ok()?,
        ))
    });
    let mut processes: Vec<_> = named.collect();
    processes.sort_unstable();
    ensure!(
        PROGRAMS.iter().all(|program| processes.iter().any(|(name, _)| name == program)),
        "a program is not running"
    );
    Ok(processes)
}

/// A route, a body, and whether it is right.
fn random_request() -> (&'static str, Value, bool) {
    let text: Vec<_> = (0..fastrand::usize(1..30)).map(|_| WORDS[fastrand::usize(..WORDS.len())]).collect();
    let (text, caller) = (text.join(" "), format!("caller-{}", fastrand::u32(..)));
    let mut chat = json!({"messages": [{"role": "user", "content": text}], "max_tokens": fastrand::u8(1..16), "ai_service": caller});
    match fastrand::u8(..8) {
        0 => return ("embeddings", json!({"input": text}), true),
        1 => return ("chat/completions", json!([text]), false),
        2 => chat["response_format"] = json!({"type": "json_schema", "json_schema": {"schema": {"enum": [text, 1]}}}),
        3 => (chat["n"], chat["logprobs"]) = (2.into(), true.into()),
        _ => chat["stream"] = true.into(),
    }
    ("chat/completions", chat, true)
}

/// One request in six is abandoned.
async fn ask_on(subject: &Subject, mean_pause_ms: u64, sent: &Cell<u64>) -> Result<()> {
    let clients = [http(false)?, http(true)?];
    for _ in 0..1_000_000 {
        sleep(Duration::from_millis(fastrand::u64(..2 * mean_pause_ms))).await;
        let (route, body, is_right) = random_request();
        let patience = if fastrand::u8(..6) == 0 { Duration::from_millis(fastrand::u64(..200)) } else { Duration::MAX };
        let answer = async {
            let response =
                clients[fastrand::usize(..2)].post(format!("{}/{route}", subject.url)).json(&body).send().await?;
            let (is_success, text) = (response.status().is_success(), response.text().await?);
            ensure!(is_success == is_right, "{body} got {text}");
            Ok(())
        };
        tokio::time::timeout(patience, answer).await.unwrap_or(Ok(()))?;
        sent.set(sent.get() + 1);
    }
    Ok(())
}

/// Services of ever new names, each of which falls asleep, is woken and is deleted.
async fn churn() -> Result<()> {
    for number in 0..10_000 {
        let scaling = json!({"scaling": {"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "10s"}});
        let subject = Subject::start(&format!("passing-{number}"), 1, "", scaling).await?;
        subject.await_no_pods().await?;
        http(false)?.post(format!("{}/chat/completions", subject.url)).body("{}").send().await?.error_for_status()?;
        subject.remove().await?;
        sleep(Duration::from_secs(45)).await;
    }
    Ok(())
}
