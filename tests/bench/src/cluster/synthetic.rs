//! Pod objects that no node runs. Each has a loopback address of its own, and one server here reports for them all.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_LENGTH, HOST};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use weir_protocol::health::Thresholds;
use weir_protocol::pod::{ADMIN_PORT, REPORT_ROUTE};
use weir_protocol::report::{LoadReport, Totals, VERSION};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 1, 0, 1).to_bits();

#[derive(Default)]
pub struct Fleet {
    /// The figures in every report keep changing.
    pub is_busy: bool,
    /// So many of the first pods hang or send a report that never ends, by turns.
    pub hostile: u32,
    /// The longest that any other pod has gone without being asked.
    pub longest_gap: Duration,
    /// When each was last asked, and how often.
    asked: HashMap<u32, (Instant, u64)>,
}

pub async fn serve() -> anyhow::Result<Arc<Mutex<Fleet>>> {
    let fleet = Arc::<Mutex<Fleet>>::default();
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::UNSPECIFIED, ADMIN_PORT).into())?;
    let router = axum::Router::new().route(REPORT_ROUTE, get(report)).with_state(fleet.clone());
    tokio::spawn(axum::serve(socket.listen(4096)?, router).into_future());
    Ok(fleet)
}

async fn report(State(fleet): State<Arc<Mutex<Fleet>>>, headers: HeaderMap) -> Response {
    let address = headers[HOST].to_str().ok().and_then(|host| host.split(':').next()?.parse::<Ipv4Addr>().ok());
    let (pod, fleet) = (address.map_or(0, |address| address.to_bits() - FIRST_ADDRESS), &mut *fleet.lock());
    let (before, times) = fleet.asked.get(&pod).copied().unwrap_or((Instant::now(), 0));
    let times = times + u64::from(fleet.is_busy);
    fleet.asked.insert(pod, (Instant::now(), times));
    if pod < fleet.hostile {
        let spaces = Bytes::from_static(&[b' '; 16 << 10]);
        let pieces =
            std::iter::repeat_n(Ok::<_, std::convert::Infallible>(spaces), if pod % 2 == 0 { 1 << 16 } else { 0 });
        let body =
            Body::from_stream(futures::StreamExt::chain(futures::stream::iter(pieces), futures::stream::pending()));
        return ([(CONTENT_LENGTH, 1_u64 << 40)], body).into_response();
    }
    fleet.longest_gap = fleet.longest_gap.max(before.elapsed());
    let running = if fleet.is_busy { fastrand::u32(1..=3) } else { 0 };
    let report = LoadReport {
        version: VERSION,
        boot_id: "synthetic".into(),
        verdict: Thresholds::DEFAULT.grade(running, 4),
        adapters: Vec::new(),
        slots: 4,
        running,
        queued: 0,
        flex: 0,
        is_paced: false,
        peak_in_flight: running,
        tokens_per_second: f64::from(running) * 50.0,
        totals: Totals {
            arrived: times,
            answered: times,
            generated_tokens: times * 100,
            slot_micros: times * 2_000_000,
            ..Totals::default()
        },
        statistics: Default::default(),
        resources: None,
        settings: None,
    };
    json!(report).to_string().into_response()
}

/// A ready pod of the Deployment's own template, so that it is as large as a real one.
pub async fn create(pods: &Api<Pod>, deployment: &Deployment, number: u32) -> anyhow::Result<()> {
    let (name, mut pod) = (format!("{}-{number}", deployment.name_any()), json!(deployment)["spec"]["template"].take());
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (name.as_str().into(), "absent".into());
    pods.create(&PostParams::default(), &serde_json::from_value(pod)?).await?;
    let container = |name: &str| {
        let id = "0".repeat(64);
        let state = if matches!(name, "install" | "fetch") {
            json!({"terminated": {"exitCode": 0}})
        } else {
            json!({"running": {}})
        };
        json!({"name": name, "ready": true, "restartCount": 0, "image": "weir", "imageID": id, "containerID": id, "state": state})
    };
    let conditions = ["PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"];
    let status = json!({"status": {
        "phase": "Running",
        "podIP": Ipv4Addr::from_bits(FIRST_ADDRESS + number),
        "conditions": conditions.map(|kind| json!({"type": kind, "status": "True"})),
        "initContainerStatuses": (["install", "fetch", "sidecar"].map(container)),
        "containerStatuses": [container("engine")],
    }});
    pods.patch_status(&name, &PatchParams::default(), &Patch::Merge(status)).await?;
    Ok(())
}
