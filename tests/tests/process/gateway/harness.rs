//! A gateway that follows a file of services.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use weir_protocol::queues::{GatewayReport, QueueReport};
use weir_protocol::settings::key_digest;

use crate::harness::{PATIENCE, Pod, Process, chat_body, command, http, text};
use crate::support::{eventually, metric};

pub struct Gateway {
    pub process: Process,
    folder: TempDir,
}

/// An entry of the services file, with the slots of every pod.
pub fn service<'a>(slots: u32, pods: impl IntoIterator<Item = &'a Pod>, mut more: Value) -> Value {
    more["slots"] = slots.into();
    more["pods"] = pods.into_iter().map(address).collect();
    more
}

/// As the services file lists it.
pub fn address(pod: &Pod) -> &str {
    pod.sidecar.url("inference").trim_start_matches("http://")
}

impl Gateway {
    /// With one service, `team/chat`.
    pub async fn of(service: Value) -> Self {
        Self::start(&json!({"team/chat": service}), "").await
    }

    pub async fn start(services: &Value, flags: &str) -> Self {
        Self::with_environment(services, flags, &[]).await
    }

    /// Makes two share the limits of the callers in `services`, of which there must be some.
    pub async fn join(pair: [&Self; 2], mut services: Value) {
        let addresses = pair.map(|gateway| gateway.process.url("admin").trim_start_matches("http://"));
        services["gateways"] = json!({"addresses": addresses, "token": "shared"});
        pair.iter().for_each(|gateway| gateway.set(&services));
        for gateway in pair {
            let peers = async || metric(&text(gateway.admin("/metrics")).await, "weir_gateway_peers", "");
            eventually(PATIENCE, peers, |&peers| peers == Some(1.0)).await;
        }
    }

    pub async fn with_environment(services: &Value, flags: &str, variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("services.json");
        std::fs::write(&path, services.to_string()).unwrap();
        let flags =
            format!("--listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --services-file {} {flags}", path.display());
        Self {
            process: Process::start(command("weir-gateway", &flags).envs(variables.iter().copied()), 2).await,
            folder,
        }
    }

    pub fn set(&self, services: &Value) {
        std::fs::write(self.folder.path().join("services.json"), services.to_string()).unwrap();
    }

    pub fn chat(&self, fields: Value) -> RequestBuilder {
        self.process.post("/team/chat/v1/chat/completions").json(&chat_body(fields))
    }

    pub fn admin(&self, path: &str) -> RequestBuilder {
        http().get(format!("{}{path}", self.process.url("admin")))
    }

    pub async fn report(&self) -> GatewayReport {
        self.admin("/report").send().await.unwrap().json().await.unwrap()
    }

    pub async fn until(&self, passes: impl Fn(&QueueReport) -> bool) -> QueueReport {
        eventually(PATIENCE, async || self.report().await.services.remove("team/chat").unwrap_or_default(), passes)
            .await
    }

    /// Returns once the gateway has the request.
    pub async fn begin(&self, request: RequestBuilder) -> JoinHandle<String> {
        let before = self.until(|_| true).await.arrived;
        let answer = tokio::spawn(text(request));
        self.until(|queue| queue.arrived > before).await;
        answer
    }
}

/// The gateways' token for every service of these tests that has one.
pub const TOKEN: &str = "proof";

/// A Caller whose key is `key`, with `more` fields. Unless they say otherwise, it may use `team/*`.
pub fn caller(key: &str, mut more: Value) -> Value {
    more["keys"] = json!([{"name": "main", "sha256": hex::encode(key_digest("", key.as_bytes()))}]);
    if more["models"].is_null() {
        more["models"] = json!(["team/*"]);
    }
    more
}

/// A pod that only Callers may use.
pub async fn closed_pod(engine_flags: &str, sidecar_flags: &str) -> Pod {
    Pod::start(engine_flags, &format!("--only-callers --gateway-token {TOKEN} {sidecar_flags}")).await
}

/// The entry for such pods.
pub fn closed<'a>(slots: u32, pods: impl IntoIterator<Item = &'a Pod>) -> Value {
    service(slots, pods, json!({"access": "Callers", "token": TOKEN}))
}

pub fn stream(tokens: u32) -> Value {
    json!({"stream": true, "max_tokens": tokens})
}

pub fn assert_whole(stream: &str) {
    weir_testkit::client::events(stream).unwrap();
}
