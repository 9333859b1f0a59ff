//! A gateway that follows a file of services.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;
use weir_protocol::queues::{GatewayReport, QueueReport};
use weir_protocol::settings::key_digest;
use weir_protocol::token::token_digest;

use crate::harness::{PATIENCE, Pod, Process, chat_body, command, http, text};
use crate::support::eventually;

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

    /// Two that share their callers' limits.
    pub async fn pair(mut services: Value) -> [Self; 2] {
        let pair = [Self::start(&json!({}), "").await, Self::start(&json!({}), "").await];
        let addresses = pair.each_ref().map(|gateway| gateway.process.url("admin").trim_start_matches("http://"));
        services["gateways"] = json!({"addresses": addresses, "token": "shared"});
        for gateway in &pair {
            gateway.set(&services);
            let status = async || {
                let message = json!({"bootId": "test", "byCaller": {}, "asks": false});
                let url = format!("{}/spending", gateway.process.url("admin"));
                http().post(url).bearer_auth("shared").json(&message).send().await.unwrap().status()
            };
            eventually(PATIENCE, status, |&status| status == 200).await;
        }
        pair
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
    let settings = json!({
        "maxQueue": 256, "maxWaitMillis": 300_000, "maxPriority": "high", "warningLoadPercent": 100,
        "criticalLoadPercent": 700, "stallTimeoutMillis": 600_000, "probeCallers": [], "keys": "callers",
        "gatewayTokenDigest": token_digest(TOKEN),
    });
    // A sidecar keeps its last settings when their file goes.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings.to_string()).unwrap();
    Pod::start(engine_flags, &format!("--settings-file {} {sidecar_flags}", file.path().display())).await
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
