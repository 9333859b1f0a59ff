//! What callers get when pods fail, and how soon status says so.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Context;
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use weir_crds::InferenceService;
use weir_testkit::client;
use weir_testkit::engine::Faults;

use super::{PATIENCE, Subject};
use crate::hardship::faults::faults;

const PODS: usize = 4;
const SLOTS: u32 = 8;
const CLIENTS: usize = 16;
/// A fifth of a second.
const TOKENS: usize = 20;
const FAULT_LASTS: Duration = Duration::from_secs(20);
/// A request that takes longer has failed.
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_millis(100);

struct Bench {
    subject: Subject,
    http: reqwest::Client,
    ended: Cell<u32>,
    failed: Cell<u32>,
}

pub async fn run() -> anyhow::Result<()> {
    let subject = Subject::start("verdict", SLOTS, "--listen 0.0.0.0:8000", json!({"replicas": PODS})).await?;
    let bench = Bench { subject, http: client::http(true)?, ended: Cell::new(0), failed: Cell::new(0) };
    bench.until_well().await?;
    tokio::select! {
        _ = join_all((0..CLIENTS).map(|client| bench.ask_forever(client.is_multiple_of(2)))) => {}
        measured = bench.measure() => measured?,
    }
    bench.subject.remove().await
}

impl Bench {
    async fn measure(&self) -> anyhow::Result<()> {
        println!("| Fault | On one pod: requests failed | Status names it after, s | On all: Critical after, s |");
        println!("|---|---|---|---|");
        let pods = self.subject.pods().await?;
        for ((name, fault), pod) in faults().into_iter().zip(pods.iter().cycle()) {
            self.until_well().await?;
            self.ended.set(0);
            self.failed.set(0);
            self.set(pod, &fault).await?;
            let names_pod = |status: &Value| status["message"].as_str().is_some_and(|it| it.contains(&pod.name_any()));
            let (named, ()) = tokio::join!(self.time_until(names_pod), sleep(FAULT_LASTS));
            let failures = format!("{} of {}", self.failed.get(), self.ended.get());
            self.set(pod, &Faults::default()).await?;

            self.until_well().await?;
            try_join_all(pods.iter().map(|pod| self.set(pod, &fault))).await?;
            let critical = self.time_until(|status| status["health"] == "Critical").await?;
            let healthy = Faults::default();
            try_join_all(pods.iter().map(|pod| self.set(pod, &healthy))).await?;
            println!("| {name} | {failures} | {:.1} | {:.1} |", named?.as_secs_f64(), critical.as_secs_f64());
        }
        Ok(())
    }

    async fn ask_forever(&self, is_streamed: bool) {
        let url = format!("{}/completions", self.subject.url);
        let body = json!({"stream": is_streamed, "max_tokens": TOKENS});
        loop {
            let answer = async { self.http.post(&url).json(&body).timeout(CLIENT_PATIENCE).send().await?.text().await };
            let is_whole = answer.await.is_ok_and(|answer| answer.matches("wé").count() == TOKENS);
            self.ended.update(|count| count + 1);
            if !is_whole {
                self.failed.update(|count| count + 1);
                sleep(POLL_PERIOD).await;
            }
        }
    }

    async fn set(&self, pod: &Pod, faults: &Faults) -> anyhow::Result<()> {
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).context("a pod has no address")?;
        self.http.put(format!("http://{ip}:8000/faults")).json(faults).send().await?.error_for_status()?;
        Ok(())
    }

    async fn until_well(&self) -> anyhow::Result<Duration> {
        self.time_until(|status| status["health"] == "OK" && status["readyReplicas"] == PODS).await
    }

    async fn time_until(&self, passes: impl Fn(&Value) -> bool) -> anyhow::Result<Duration> {
        let began = Instant::now();
        let resources = self.subject.api::<InferenceService>();
        let passed = async {
            while !passes(&json!(resources.get(&self.subject.name).await?.status)) {
                sleep(POLL_PERIOD).await;
            }
            Ok(began.elapsed())
        };
        timeout(PATIENCE, passed).await.context("status never said so")?
    }
}
