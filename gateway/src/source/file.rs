//! Services from a JSON file, for a gateway that runs outside Kubernetes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use weir_crds::{Queue, Target};

use crate::directory::Gateway;

const RELOAD_PERIOD: Duration = Duration::from_millis(250);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    slots: NonZeroU32,
    /// The sidecars' inference addresses.
    pods: Vec<SocketAddr>,
    #[serde(default)]
    queue: Queue,
    #[serde(default)]
    target: Target,
    #[serde(default)]
    needs_key: bool,
}

/// Fails if the file is not right now. A later mistake is logged, and changes nothing.
pub async fn follow(path: PathBuf, gateway: Arc<Gateway>) -> anyhow::Result<()> {
    let complaint = format!("cannot read the services in {}", path.display());
    let mut last = tokio::fs::read_to_string(&path).await.context(complaint.clone())?;
    apply(&last, &gateway).context(complaint.clone())?;
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            let text = tokio::fs::read_to_string(&path).await.unwrap_or_default();
            if text != last
                && let Err(error) = apply(&text, &gateway)
            {
                tracing::warn!("{complaint}; keeping the last ones: {error:#}");
            }
            last = text;
        }
    });
    Ok(())
}

fn apply(text: &str, gateway: &Gateway) -> anyhow::Result<()> {
    let entries: BTreeMap<String, Entry> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    for key in entries.keys() {
        ensure!(key.matches('/').count() == 1, "write the name {key:?} as NAMESPACE/NAME");
    }
    gateway.all().iter().filter(|(key, _)| !entries.contains_key(key)).for_each(|(key, _)| gateway.remove(key));
    for (key, entry) in entries {
        gateway.set(
            &key,
            super::settings(entry.slots.get(), &entry.queue, &entry.target, entry.needs_key),
            &entry.pods,
        );
    }
    Ok(())
}
