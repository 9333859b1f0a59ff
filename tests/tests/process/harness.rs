//! Starts programs on ports that the system picks, and ends them with the test.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, Response};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use weir_protocol::report::LoadReport;
use weir_testkit::engine::{Faults, Seen};

use crate::support::{eventually, repository};

pub const PATIENCE: Duration = Duration::from_secs(20);

/// As `make build` leaves it.
pub fn program(name: &str) -> PathBuf {
    repository().join("target/release").join(name)
}

pub fn command(name: &str, arguments: &str) -> Command {
    let mut command = Command::new(program(name));
    command.args(arguments.split_whitespace()).kill_on_drop(true);
    command
}

pub fn http() -> Client {
    weir_testkit::client::http(false).unwrap()
}

pub struct Process {
    child: Child,
    log: Arc<Mutex<String>>,
    /// Base URLs, by the purpose that the program logged for each listener.
    urls: HashMap<String, String>,
}

impl Process {
    pub async fn start(command: &mut Command, listeners: usize) -> Self {
        let mut child = command.env("WEIR_LOG_FORMAT", "json").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (log, mut urls) = (Arc::new(Mutex::new(String::new())), HashMap::new());
        while urls.len() < listeners {
            let line = lines.next_line().await.unwrap().unwrap_or_else(|| panic!("it ended early: {}", log.lock()));
            let entry: Value = serde_json::from_str(&line).unwrap_or_default();
            if let (Some(purpose), Some(address)) = (entry["purpose"].as_str(), entry["address"].as_str()) {
                urls.insert(purpose.into(), format!("http://{address}"));
            }
            *log.lock() += &(line + "\n");
        }
        let rest = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *rest.lock() += &(line + "\n");
            }
        });
        Self { child, log, urls }
    }

    /// For a program that does not log its address as ours do.
    pub fn listening_on(mut self, port: u16) -> Self {
        self.urls.insert("inference".into(), format!("http://127.0.0.1:{port}"));
        self
    }

    pub fn url(&self, purpose: &str) -> &str {
        &self.urls[purpose]
    }

    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        http().get(format!("{}{path}", self.url("inference")))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        http().post(format!("{}{path}", self.url("inference")))
    }

    pub fn resident_bytes(&self) -> u64 {
        weir_testkit::usage::resident_bytes(self.child.id().unwrap()).unwrap()
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        weir_testkit::usage::peak_resident_bytes(self.child.id().unwrap()).unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.child.wait()).await.unwrap().unwrap()
    }
}

/// An engine with a sidecar in front of it.
pub struct Pod {
    pub engine: Process,
    pub sidecar: Process,
}

impl Pod {
    /// With the fake engine, once it is ready.
    pub async fn start(engine_flags: &str, sidecar_flags: &str) -> Self {
        Self::around(Self::fake_engine(engine_flags).await, sidecar_flags).await.ready().await
    }

    pub async fn fake_engine(flags: &str) -> Process {
        Process::start(&mut command("weir-testkit", &format!("engine --listen 127.0.0.1:0 {flags}")), 1).await
    }

    pub async fn around(engine: Process, flags: &str) -> Self {
        Self { sidecar: Self::sidecar(engine.url("inference"), flags).await, engine }
    }

    pub async fn sidecar(upstream: &str, flags: &str) -> Process {
        let flags = format!("proxy --listen 127.0.0.1:0 --admin-listen 127.0.0.1:0 --upstream {upstream} {flags}");
        Process::start(&mut command("weir-sidecar", &flags), 2).await
    }

    pub async fn ready(self) -> Self {
        eventually(PATIENCE * 3, async || self.admin("/readyz").await.status(), |status| status == &200).await;
        self
    }

    pub async fn admin(&self, path: &str) -> Response {
        http().get(format!("{}{path}", self.sidecar.url("admin"))).send().await.unwrap()
    }

    pub async fn metrics(&self) -> String {
        self.admin("/metrics").await.text().await.unwrap()
    }

    pub async fn report(&self) -> LoadReport {
        LoadReport::parse(&self.admin("/report").await.bytes().await.unwrap()).unwrap()
    }

    pub async fn until(&self, passes: impl Fn(&LoadReport) -> bool) -> LoadReport {
        eventually(PATIENCE, async || self.report().await, passes).await
    }

    pub async fn health(&self) -> Value {
        self.sidecar.get("/v1/health").send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    pub async fn seen(&self) -> Seen {
        self.engine.get("/seen").send().await.unwrap().json().await.unwrap()
    }

    pub async fn set_faults(&self, faults: Faults) {
        let url = format!("{}/faults", self.engine.url("inference"));
        http().put(url).json(&faults).send().await.unwrap().error_for_status().unwrap();
    }

    pub fn chat(&self, fields: Value) -> RequestBuilder {
        self.sidecar.post("/v1/chat/completions").json(&chat_body(fields))
    }

    /// A request that stays in flight until the guard is dropped.
    pub async fn hold(&self, request: RequestBuilder) -> tokio::task::JoinSet<()> {
        let before = self.report().await.in_flight();
        let mut guard = tokio::task::JoinSet::new();
        guard.spawn(async { drop(request.send().await.unwrap().bytes().await) });
        self.until(|report| report.in_flight() > before).await;
        guard
    }

    pub async fn hold_endless(&self) -> tokio::task::JoinSet<()> {
        self.hold(self.chat(json!({"stream": true, "max_tokens": 1_000_000}))).await
    }
}

/// A question of six words, with `fields` added.
pub fn chat_body(mut fields: Value) -> Value {
    if fields["messages"].is_null() {
        fields["messages"] = json!([{"role": "user", "content": "What is the capital of France?"}]);
    }
    fields
}

pub async fn text(request: RequestBuilder) -> String {
    request.send().await.unwrap().text().await.unwrap()
}

/// The status and `code` of an answer that must be an error in OpenAI's form.
pub async fn refusal(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    assert_eq!(response.headers().contains_key("retry-after"), matches!(status, 429 | 503));
    let error = response.json::<Value>().await.unwrap()["error"].take();
    assert!(error["message"].is_string() && error["type"].is_string() && error.get("param").is_some(), "{error}");
    (status, error["code"].as_str().unwrap().into())
}

pub async fn time(work: impl Future) -> Duration {
    let began = std::time::Instant::now();
    work.await;
    began.elapsed()
}

/// Tells a wait that is built in, which every try has, from a busy machine, which only some meet.
pub async fn assert_at_best_within(limit: Duration, mut attempt: impl AsyncFnMut() -> Duration) {
    let mut times = Vec::new();
    while times.last().is_none_or(|&last| last > limit) {
        assert!(times.len() < 10, "no try was within {limit:?}: {times:?}");
        times.push(attempt().await);
    }
}
