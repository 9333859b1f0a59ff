//! How soon the count changes: on a wake from zero, and on a tenfold burst beside the real HPA.

use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::api::PostParams;
use serde_json::json;
use tokio::time::{Instant, sleep};
use weir_cli::trace::Trace;
use weir_simulator::{Arrival, Engine};

use super::{Subject, is_ready};
use crate::figures::median;
use crate::replay;

const WAKES: usize = 9;
const BURSTS: u32 = 3;
/// About 0.7 of a replica.
const CALM_PER_SECOND: f64 = 3.0;
const CALM_SECONDS: f64 = 45.0;
/// Longer than the HPA's period, and than the bursts are apart.
const BURST_SECONDS: f64 = 18.0;
/// So that the bursts meet the HPA's 15 s period, and the operator's 1 s, at evenly spread phases.
const BURSTS_APART: Duration = Duration::from_millis(20_333);

pub async fn run() -> anyhow::Result<()> {
    println!("| From | To | Median, ms | Worst, ms |\n|---|---|---|---|");
    let print = |from: &str, to: &str, times: &[[Duration; 2]], column: usize| {
        let millis = || times.iter().map(|pair| pair[column].as_secs_f64() * 1e3);
        println!("| {from} | {to} | {:.0} | {:.0} |", median(millis()), millis().fold(0.0, f64::max));
    };
    let wakes = wakes().await?;
    print("A request at zero replicas", "the Deployment's new count", &wakes, 0);
    print("A pod turning Ready", "its first request", &wakes, 1);
    let bursts = bursts().await?;
    print("A tenfold burst", "a new count, in `Auto`", &bursts, 0);
    print("The same burst", "a new count, by the HPA", &bursts, 1);
    Ok(())
}

fn has_more_than(count: i32) -> impl Fn(&Deployment) -> bool {
    move |deployment| deployment.spec.as_ref().and_then(|spec| spec.replicas) > Some(count)
}

async fn wakes() -> anyhow::Result<Vec<[Duration; 2]>> {
    let subject =
        Subject::start("wake", 1, "", json!({"scaling": {"minReplicas": 0, "maxReplicas": 1, "idleTimeout": "1s"}}))
            .await?;
    let (http, mut times) = (weir_testkit::client::http(false)?, Vec::new());
    for _ in 0..WAKES {
        subject.await_no_pods().await?;
        let (scaled, ready) = (subject.when(has_more_than(0)), subject.when(is_ready));
        sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
        let sent = Instant::now();
        // The answer begins with its first token, which takes the fake engine 10 ms.
        let answer =
            http.post(format!("{}/chat/completions", subject.url)).json(&json!({"stream": true})).send().await?;
        let begun = Instant::now();
        weir_testkit::client::events(&answer.text().await?)?;
        times.push([scaled.await?? - sent, begun - ready.await??]);
    }
    subject.remove().await?;
    Ok(times)
}

async fn bursts() -> anyhow::Result<Vec<[Duration; 2]>> {
    let (slots, flags) = (Engine::DEFAULT.slots, replay::engine_flags(&Engine::DEFAULT, 1.0));
    let mut pairs = Vec::new();
    for index in 0..BURSTS {
        let auto =
            Subject::start(&format!("auto-{index}"), slots, &flags, json!({"scaling": {"maxReplicas": 2}})).await?;
        let stock = Subject::start(&format!("stock-{index}"), slots, &flags, json!({})).await?;
        let metric =
            json!({"metric": {"name": "weir_in_flight"}, "target": {"type": "AverageValue", "averageValue": "16"}});
        let target = json!({"apiVersion": "serving.weir.dev/v1alpha1", "kind": "InferenceService", "name": stock.name});
        let spec = json!({"scaleTargetRef": target, "maxReplicas": 2, "metrics": [{"type": "Pods", "pods": metric}]});
        let hpa: HorizontalPodAutoscaler =
            serde_json::from_value(json!({"metadata": {"name": stock.name}, "spec": spec}))?;
        pairs.push(([auto, stock], hpa));
    }
    // Together, since each HPA's period starts when it is made.
    for ([_, stock], hpa) in &pairs {
        stock.api().create(&PostParams::default(), hpa).await?;
    }
    let times = try_join_all((0..).zip(&pairs).map(async |(index, ([auto, stock], _))| {
        sleep(BURSTS_APART * index).await;
        anyhow::Ok(<[Duration; 2]>::from(tokio::try_join!(burst(auto), burst(stock))?))
    }));
    let times = times.await?;
    try_join_all(pairs.into_iter().flat_map(|(subjects, _)| subjects).map(Subject::remove)).await?;
    Ok(times)
}

async fn burst(subject: &Subject) -> anyhow::Result<Duration> {
    let evenly = |from: f64, seconds: f64, rate: f64| {
        (0..(seconds * rate) as u32).map(move |index| from + f64::from(index) / rate)
    };
    let times =
        evenly(0.0, CALM_SECONDS, CALM_PER_SECOND).chain(evenly(CALM_SECONDS, BURST_SECONDS, CALM_PER_SECOND * 10.0));
    let arrivals = times.map(|seconds| Arrival { seconds, prompt_tokens: 500, output_tokens: 20 }).collect();
    let (scaled, onset) = (subject.when(has_more_than(1)), Instant::now() + Duration::from_secs_f64(CALM_SECONDS));
    replay::send(&Trace { arrivals, ..Trace::default() }, std::slice::from_ref(&subject.url), 1.0).await?;
    scaled.await??.checked_duration_since(onset).with_context(|| format!("{} scaled before the burst", subject.name))
}
