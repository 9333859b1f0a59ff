//! What the operator costs with 100, 1,000 and 5,000 services of two pods each, on a real API server.
//!
//! Making them takes most of the time. On a cluster that has them from an earlier run, it measures an operator that starts there.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use weir_crds::InferenceService;

use super::synthetic::{self, Fleet};
use super::{NAMESPACE, PATIENCE};
use crate::contenders::Server;
use crate::figures::median;

const MEASURED: Duration = Duration::from_secs(20);
/// Longer than a status may wait to be written.
const SETTLING: Duration = Duration::from_secs(12);
const NEWCOMERS: u32 = 5;

struct Bench {
    client: Client,
    operator: Server,
}

pub async fn run() -> Result<()> {
    let (client, fleet) = (Client::try_default().await?, synthetic::serve().await?);
    let operator =
        Server::ours("weir-operator", "--sidecar-image weir --server-image weir", tempfile::tempdir()?).await?;
    let bench = Bench { client, operator };
    println!(
        "| Services | Pods | Cores | MiB | Statuses rewritten | Longest gap between polls, s | New Deployment, median and worst, ms |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut present = bench.versions().await?.keys().filter(|name| name.starts_with("service-")).count() as u32;
    for to in [100, 1000, 5000] {
        if to < present {
            continue;
        }
        bench.add(present..to).await?;
        present = to;
        bench.until_ready(to as usize).await?;
        for (pods, is_busy, hostile) in [("idle", false, 0), ("busy", true, 0), ("a tenth hostile", false, to / 5)] {
            {
                let mut fleet = fleet.lock();
                (fleet.is_busy, fleet.hostile) = (is_busy, hostile);
            }
            println!("| {to} | {pods} | {} |", bench.measure(&fleet).await?);
        }
        fleet.lock().hostile = 0;
    }
    println!("\nIts peak was {:.0} MiB.", bench.operator.peak_resident_bytes()? / f64::from(1 << 20));
    Ok(())
}

impl Bench {
    fn resources(&self) -> Api<InferenceService> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    /// Returns its Deployment, once there is one.
    async fn create(&self, name: &str, pause: Duration) -> Result<Deployment> {
        let spec = json!({"model": {"source": "hf://o/r/m.gguf"}, "scaling": {"minReplicas": 2, "maxReplicas": 2}});
        self.resources()
            .create(&PostParams::default(), &InferenceService::new(name, serde_json::from_value(spec)?))
            .await?;
        let made = async {
            loop {
                sleep(pause).await;
                if let Some(deployment) = Api::namespaced(self.client.clone(), NAMESPACE).get_opt(name).await? {
                    return Ok(deployment);
                }
            }
        };
        timeout(PATIENCE, made).await?
    }

    /// The pods come last, since polling them leaves the API server little of a small machine.
    async fn add(&self, numbers: Range<u32>) -> Result<()> {
        let create = async |number| self.create(&format!("service-{number}"), Duration::from_millis(200)).await;
        let deployments: Vec<_> = stream::iter(numbers.clone()).map(create).buffered(32).try_collect().await?;
        let pods = Api::namespaced(self.client.clone(), NAMESPACE);
        let add_pods = async |(number, deployment): (u32, Deployment)| {
            synthetic::create(&pods, &deployment, 2 * number).await?;
            synthetic::create(&pods, &deployment, 2 * number + 1).await
        };
        stream::iter(numbers.zip(deployments)).map(add_pods).buffer_unordered(32).try_collect().await
    }

    async fn until_ready(&self, count: usize) -> Result<()> {
        let (began, is_ready) =
            (Instant::now(), |it: &&InferenceService| it.status.as_ref().and_then(|it| it.ready_replicas) == Some(2));
        while self.resources().list(&ListParams::default()).await?.iter().filter(is_ready).count() < count {
            ensure!(began.elapsed() < PATIENCE * 10, "not every service became ready");
            // Each list costs the API server seconds of a core.
            sleep(Duration::from_secs(15)).await;
        }
        Ok(())
    }

    async fn versions(&self) -> Result<HashMap<String, Option<String>>> {
        let resources = self.resources().list_metadata(&ListParams::default()).await?;
        Ok(resources.iter().map(|resource| (resource.name_any(), resource.resource_version())).collect())
    }

    async fn measure(&self, fleet: &Mutex<Fleet>) -> Result<String> {
        sleep(SETTLING).await;
        let (versions, cpu_before) = (self.versions().await?, self.operator.cpu_time()?);
        fleet.lock().longest_gap = Duration::ZERO;
        sleep(MEASURED).await;
        let (cores, gap) =
            ((self.operator.cpu_time()? - cpu_before).div_duration_f64(MEASURED), fleet.lock().longest_gap);
        let mebibytes = self.operator.resident_bytes()? / f64::from(1 << 20);
        let rewritten =
            self.versions().await?.iter().filter(|(name, version)| versions.get(*name) != Some(version)).count();
        let mut waits = Vec::new();
        for _ in 0..NEWCOMERS {
            let began = Instant::now();
            self.create(&format!("new-{:x}", fastrand::u64(..)), Duration::from_millis(10)).await?;
            waits.push(began.elapsed().as_secs_f64() * 1e3);
        }
        let (worst, gap) = (waits.iter().copied().fold(0.0, f64::max), gap.as_secs_f64());
        Ok(format!("{cores:.3} | {mebibytes:.0} | {rewritten} | {gap:.1} | {:.0}, {worst:.0}", median(waits)))
    }
}
