//! Values that unit tests start from.

use std::sync::LazyLock;

use weir_crds::InferenceServiceSpec;
use weir_protocol::health::Thresholds;
use weir_protocol::report::{LoadReport, Totals, VERSION};
use weir_protocol::token::GatewayKey;

use crate::model::installation::{Installation, PodOptions};
use crate::model::pod::Pod;
use crate::model::replica::{Replica, ReplicaState, Stage};
use crate::model::resource::Resource;

pub fn spec(yaml: &str) -> InferenceServiceSpec {
    serde_yaml::from_str(yaml).unwrap()
}

pub fn resource(spec: &str) -> Resource {
    let yaml = format!("{{metadata: {{name: chat, namespace: team, uid: u, generation: 1}}, spec: {spec}}}");
    Resource::of(serde_yaml::from_str(&yaml).unwrap())
}

pub fn installation() -> Installation {
    let pods = PodOptions {
        sidecar_image: "weir:test".into(),
        server_image: "weir-server:test".into(),
        image_pull_policy: None,
        architecture: None,
        hub_url: "http://hub.test".parse().unwrap(),
        download_proxy: None,
        download_proxy_secret: None,
        download_no_proxy: String::new(),
        download_ca_config_map: None,
        no_fixed_user: false,
        network_policy: None,
        gateway_key: Some(GatewayKey("key".into())),
    };
    let gateway_url = Some("http://gateway.test".into());
    Installation { pods, gateway_url, serves_custom_metrics: true, watches_nodes: true }
}

/// From a pod with one slot.
pub fn report(in_flight: u32) -> LoadReport {
    LoadReport {
        version: VERSION,
        boot_id: "boot".into(),
        verdict: Thresholds::DEFAULT.grade(in_flight, 1),
        slots: 1,
        running: in_flight.min(1),
        queued: in_flight.saturating_sub(1),
        flex: 0,
        is_paced: false,
        peak_in_flight: in_flight,
        tokens_per_second: 0.0,
        totals: Totals::default(),
        statistics: Default::default(),
        resources: None,
        settings: None,
        adapters: Vec::new(),
    }
}

pub fn replica(state: ReplicaState, report: Option<&LoadReport>) -> Replica<'_> {
    static POD: LazyLock<Pod> =
        LazyLock::new(|| Pod { name: "chat-1".into(), sidecar: Some([127, 0, 0, 1].into()), ..Pod::default() });
    Replica {
        pod: &POD,
        state,
        report,
        stage: Stage::Loading,
        is_outdated: false,
        departure: None,
        workers: Vec::new(),
    }
}
