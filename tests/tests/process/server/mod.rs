//! `weir-server` with the real test model.

mod api;
mod basics;
mod caches;
mod families;
mod models;
mod parity;
mod peer;
mod pressure;
mod templates;
pub mod toy;

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{Pod, Process, program, text};
use crate::support::{metric, test_model};

pub async fn real_pod(server_flags: &str) -> Pod {
    pod_of(&program("weir-server"), server_flags).await
}

async fn pod_of(program: &Path, server_flags: &str) -> Pod {
    let mut server = Command::new(program);
    server.args(format!("--listen 127.0.0.1:0 {server_flags}").split_whitespace());
    server.env("WEIR_THREADS", "1").kill_on_drop(true);
    Pod::around(Process::start(server.arg("--model").arg(test_model()), 1).await, "--slots 8").await.ready().await
}

pub async fn llama_server_pod(server_flags: &str) -> Pod {
    let flags = format!("--ctx-size 1024 --metrics {server_flags}");
    let engine = toy::Engine::llama_server("llama-server", &test_model(), &flags).await;
    Pod::around(engine.0, "--slots 1 --engine llamacpp").await.ready().await
}

/// Greedy, unless `fields` say otherwise.
async fn answer(pod: &Pod, mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().entry("temperature").or_insert(0.into());
    serde_json::from_str(&text(pod.chat(fields)).await).unwrap()
}

async fn post(pod: &Pod, route: &str, body: Value) -> Value {
    serde_json::from_str(&text(pod.engine.post(route).json(&body)).await).unwrap()
}

/// The name comes after `weir_engine_`.
async fn engine_metric(pod: &Pod, name: &str, labels: &str) -> f64 {
    metric(&text(pod.engine.get("/metrics")).await, &format!("weir_engine_{name}"), labels).unwrap()
}

fn content(answer: &Value) -> &str {
    answer["choices"][0]["message"]["content"].as_str().unwrap_or_else(|| panic!("{answer}"))
}

fn user(content: &str) -> Value {
    json!([{"role": "user", "content": content}])
}
