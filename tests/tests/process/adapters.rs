//! `fetch-adapters` and the proxy together, with the fake engine.

use std::fs;

use serde_json::json;
use tempfile::TempDir;
use weir_protocol::adapters::{Adapter, AdapterReport, AdapterState};
use weir_protocol::health::Reason;
use weir_protocol::settings::Settings;

use crate::harness::{PATIENCE, Pod, Process, command, http, refusal, text};
use crate::settings::{self, Volume};
use crate::support::eventually;

struct LoraPod {
    pod: Pod,
    settings: Volume,
    mirror: Process,
    _fetch: Process,
    _folders: [TempDir; 2],
}

impl LoraPod {
    async fn start() -> Self {
        Self::serving("adapter_config.json").await
    }

    /// Every repository of its hub holds this one file.
    async fn serving(file: &str) -> Self {
        let [served, adapters] = [0; 2].map(|_| tempfile::tempdir().unwrap());
        fs::write(served.path().join(file), "{}").unwrap();
        let mirror =
            Process::start(command("weir-testkit", "mirror --listen 127.0.0.1:0 --folder").arg(served.path()), 1).await;
        let folder = format!("--adapters-dir {}", adapters.path().display());
        let (pod, settings) = settings::start(&format!("{folder} --slots 1 --service team/chat")).await;
        let flags = format!("fetch-adapters {folder} --source hf://org/base --hub-url {}", mirror.url("mirror"));
        let mut fetch = command("weir-sidecar", &flags);
        let fetch = Process::start(fetch.arg("--settings-file").arg(settings.file()).env("NO_PROXY", "*"), 0).await;
        Self { pod, settings, mirror, _fetch: fetch, _folders: [served, adapters] }
    }

    /// Returns once none is loading. Each is a name and a source.
    async fn set(&self, adapters: &[(&str, &str)]) -> Vec<AdapterReport> {
        let adapters = adapters.iter().map(|&(name, source)| Adapter { name: name.into(), source: source.into() });
        self.settings.change(&self.pod, Settings { adapters: adapters.collect(), ..settings::defaults() }).await;
        self.pod.until(|report| report.adapters.iter().all(|it| it.state != AdapterState::Loading)).await.adapters
    }

    /// The `model` that the engine gets for a request's.
    async fn passed_on(&self, model: Option<&str>) -> String {
        self.pod.chat(json!({"model": model, "max_tokens": 1})).send().await.unwrap().error_for_status().unwrap();
        self.pod.seen().await.model.unwrap()
    }

    async fn until_engine_has(&self, names: &[&str]) {
        eventually(PATIENCE, async || self.pod.seen().await.adapters, |loaded| loaded.iter().eq(names)).await;
    }
}

#[tokio::test]
async fn an_adapter_is_loaded_asked_for_by_name_and_removed_and_no_mistake_reaches_the_base_model() {
    let lora = LoraPod::start().await;
    assert_eq!(lora.set(&[("legal", "hf://org/legal")]).await[0].state, AdapterState::Loaded);
    for (model, expected) in
        [(Some("legal"), "legal"), (Some("team/chat/legal"), "legal"), (Some("team/chat"), "chat"), (None, "chat")]
    {
        assert_eq!(lora.passed_on(model).await, expected);
    }
    let not_found = (404, "model_not_found".into());
    assert_eq!(refusal(lora.pod.chat(json!({"model": "leagl"}))).await, not_found);

    lora.set(&[]).await;
    assert_eq!(refusal(lora.pod.chat(json!({"model": "legal"}))).await, not_found);
    lora.until_engine_has(&[]).await;
}

#[tokio::test]
async fn a_new_source_under_an_old_name_shares_no_cached_prompt() {
    let lora = LoraPod::start().await;
    let mut salts = Vec::new();
    for source in ["hf://org/one", "hf://org/two"] {
        assert_eq!(lora.set(&[("legal", source)]).await[0].state, AdapterState::Loaded);
        lora.passed_on(Some("legal")).await;
        salts.push(lora.pod.seen().await.cache_salt.unwrap());
    }
    assert_ne!(salts[0], salts[1]);
}

#[tokio::test]
async fn a_failed_download_or_load_is_reported_and_holds_up_no_other() {
    let lora = LoraPod::start().await;
    let reports =
        lora.set(&[("private", "hf://private/a"), ("absent", "file:///absent"), ("good", "hf://org/a")]).await;
    assert_eq!(
        reports.iter().map(|it| it.state).collect::<Vec<_>>(),
        [AdapterState::Failed, AdapterState::Failed, AdapterState::Loaded]
    );
    assert!(reports[0].message.contains("needs a `token`") && reports[1].message.contains("It broke."), "{reports:?}");
    let refused = lora.pod.chat(json!({"model": "absent"})).send().await.unwrap();
    assert!(refused.status() == 503 && refused.headers()["x-should-retry"] == "false", "{refused:?}");
    assert_eq!(lora.passed_on(Some("good")).await, "good");
}

#[tokio::test]
async fn what_is_no_adapter_is_not_downloaded() {
    let lora = LoraPod::serving("model.safetensors").await;
    assert!(lora.set(&[("merged", "hf://org/merged")]).await[0].message.contains("no adapter_config.json"));
    assert_eq!(text(http().get(format!("{}/sent/org/merged", lora.mirror.url("mirror")))).await, "0");
}

#[tokio::test]
async fn adapters_come_back_after_the_engine_restarts() {
    let mut lora = LoraPod::start().await;
    lora.set(&[("legal", "hf://org/legal")]).await;
    let flags = format!("engine --listen {}", lora.pod.engine.url("inference").trim_start_matches("http://"));
    lora.pod.engine.kill().await;
    lora.pod.until(|report| report.verdict.reason == Reason::EngineDown).await;
    lora.pod.engine = Process::start(&mut command("weir-testkit", &flags), 1).await;
    lora.until_engine_has(&["legal"]).await;
}
