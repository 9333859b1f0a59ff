//! Keeps the engine's adapters those of the settings, through edits and through its restarts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use weir_protocol::adapters::{Adapter, AdapterState};

use super::pod::Pod;
use crate::proxy::engine::adapters::{Adapters, Tried};
use crate::proxy::engine::state::EngineState;

const PERIOD: Duration = Duration::from_millis(200);
/// After the engine has refused one. It may have lacked memory only for a moment.
const RETRY_PAUSE: Duration = Duration::from_secs(20);

pub async fn watch(pod: Arc<Pod>) {
    let Some(adapters) = &pod.adapters else { return };
    // By the adapter's id.
    let mut retry_at = HashMap::new();
    loop {
        sleep(PERIOD).await;
        if pod.engine.state() != EngineState::Up {
            continue;
        }
        let settings = pod.settings();
        let is_wanted =
            |name: &str, source: &str| settings.adapters.iter().any(|it| it.name == name && it.source == source);
        let unwanted: Vec<_> =
            adapters.tried.lock().extract_if(|name, tried| !is_wanted(name, &tried.source)).collect();
        for (name, _) in unwanted {
            adapters.unload(&pod.engine.upstream, &name).await;
        }
        retry_at.retain(|_, at| *at > Instant::now());
        for adapter in &settings.adapters {
            let state = adapters.report(adapter).state;
            let is_due = state == AdapterState::Loading
                || (state == AdapterState::Failed && !retry_at.contains_key(&adapter.id()));
            if is_due && is_refused(&pod, adapters, adapter).await {
                retry_at.insert(adapter.id(), Instant::now() + RETRY_PAUSE);
            }
        }
    }
}

/// Loads an adapter whose download has ended, and notes how that went.
async fn is_refused(pod: &Pod, adapters: &Adapters, adapter: &Adapter) -> bool {
    let Some(downloaded) = adapters.folder.outcome(&adapter.id()) else { return false };
    let failure = match &downloaded {
        Ok(path) => adapters.load(&pod.engine.upstream, &adapter.name, path).await.err(),
        Err(why) => Some(why.clone()),
    };
    let is_refused = downloaded.is_ok() && failure.is_some();
    if pod.engine.state() == EngineState::Up {
        adapters.tried.lock().insert(adapter.name.clone(), Tried { source: adapter.source.clone(), failure });
    }
    is_refused
}
