//! The adapters that the engine has loaded, and how it is asked to load and to use one.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weir_protocol::adapters::{self, Adapter, AdapterReport, AdapterState, MAX_MESSAGE_CHARACTERS};
use weir_protocol::text::one_line;
use weir_relay::http::upstream::Upstream;

use crate::adapter_folder::AdapterFolder;
use crate::proxy::config::args::{EngineKind, ProxyArgs};

const CALL_LIMIT: Duration = Duration::from_mins(2);
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Adapters {
    pub folder: AdapterFolder,
    /// As `NAMESPACE/NAME`.
    service: String,
    is_sglang: bool,
    /// By name. One that is absent has not been tried with this run of the engine.
    pub tried: Mutex<HashMap<String, Tried>>,
}

pub struct Tried {
    pub source: String,
    pub failure: Option<String>,
}

/// What a request's `model` stands for.
pub enum Choice<'a> {
    Base,
    Loaded(&'a Adapter),
    Loading,
    Failed(&'a Adapter),
    Unknown,
}

impl Adapters {
    pub fn new(args: &ProxyArgs) -> Option<Self> {
        Some(Self {
            folder: AdapterFolder(args.adapters_dir.clone()?),
            service: args.service.clone()?,
            is_sglang: args.engine == EngineKind::Sglang,
            tried: Mutex::default(),
        })
    }

    /// `wanted` are those of the settings.
    pub fn choose<'a>(&self, model: Option<&str>, wanted: &'a [Adapter]) -> Choice<'a> {
        let Some(name) = adapters::asked_for(model, &self.service) else { return Choice::Base };
        let Some(adapter) = wanted.iter().find(|adapter| adapter.name == name) else { return Choice::Unknown };
        match self.report(adapter).state {
            AdapterState::Loaded => Choice::Loaded(adapter),
            AdapterState::Loading => Choice::Loading,
            AdapterState::Failed => Choice::Failed(adapter),
        }
    }

    pub fn report(&self, adapter: &Adapter) -> AdapterReport {
        let (state, message) = match self.tried.lock().get(&adapter.name).filter(|tried| tried.source == adapter.source)
        {
            None => (AdapterState::Loading, String::new()),
            Some(Tried { failure: None, .. }) => (AdapterState::Loaded, String::new()),
            Some(Tried { failure: Some(why), .. }) => (AdapterState::Failed, one_line(why, MAX_MESSAGE_CHARACTERS)),
        };
        AdapterReport { name: adapter.name.clone(), state, message }
    }

    /// The `model` that the engine knows an adapter by, or with none its base model.
    pub fn name_in_engine(&self, adapter: Option<&Adapter>) -> String {
        let base = self.service.rsplit('/').next().unwrap_or_default();
        match adapter {
            Some(adapter) if self.is_sglang => format!("{base}:{}", adapter.name),
            Some(adapter) => adapter.name.clone(),
            None => base.into(),
        }
    }

    pub async fn load(&self, engine: &Upstream, name: &str, path: &Path) -> Result<(), String> {
        // The engine may still have it from before a restart of the proxy, or from another source.
        self.unload(engine, name).await;
        self.call(engine, "load_lora_adapter", json!({"lora_name": name, "lora_path": path})).await
    }

    /// An engine that refuses has no such adapter.
    pub async fn unload(&self, engine: &Upstream, name: &str) {
        let _ = self.call(engine, "unload_lora_adapter", json!({"lora_name": name})).await;
    }

    async fn call(&self, engine: &Upstream, route: &str, body: Value) -> Result<(), String> {
        let request = Request::post(format!("{}/{route}", if self.is_sglang { "" } else { "/v1" }));
        let request = request.header(CONTENT_TYPE, "application/json").body(Bytes::from(body.to_string()).into());
        let exchange = async {
            let (head, body) = engine.send(request.ok()?).await.ok()?.into_parts();
            Some((head.status, Limited::new(body, MAX_ANSWER_BYTES).collect().await.ok()?.to_bytes()))
        };
        let answer = tokio::time::timeout(CALL_LIMIT, exchange).await.ok().flatten();
        let (status, body) = answer.ok_or("The engine did not answer when it was asked to load it.")?;
        if status.is_success() {
            return Ok(());
        }
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let words = [&body["error"]["message"], &body["error_message"]].into_iter().find_map(Value::as_str);
        Err(format!("The engine refuses it: {}", words.unwrap_or(status.as_str())))
    }
}
