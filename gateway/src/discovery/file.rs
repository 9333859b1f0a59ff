//! Services, callers and aliases from a JSON file, for a gateway that runs outside Kubernetes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;
use weir_crds::{Caller, CallerSpec, ModelAlias, Queue, Target};

use super::specs;
use super::writer::Writer;
use crate::catalog::listing::{Access, Endpoint, Settings};

const RELOAD_PERIOD: Duration = Duration::from_millis(250);

/// A service's name has a slash, so it is none of the others.
#[derive(Deserialize)]
struct File {
    #[serde(default)]
    callers: BTreeMap<String, Value>,
    #[serde(default)]
    aliases: BTreeMap<String, Value>,
    gateways: Option<Gateways>,
    #[serde(flatten)]
    services: BTreeMap<String, Entry>,
}

/// Those that share the callers' limits.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Gateways {
    /// Their admin addresses.
    addresses: BTreeSet<SocketAddr>,
    token: String,
}

/// One service in the file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    /// Those of every pod. Without it, each pod is asked.
    slots: Option<NonZeroU32>,
    /// The sidecars' inference addresses.
    pods: Vec<SocketAddr>,
    #[serde(default)]
    queue: Queue,
    #[serde(default)]
    target: Target,
    #[serde(default)]
    needs_key: bool,
    access: Option<weir_crds::Access>,
    /// The sidecars' `--gateway-token`.
    token: Option<String>,
}

/// Fails if the file is not right now. A later mistake is logged, and changes nothing.
pub async fn follow(path: PathBuf, writer: Writer) -> anyhow::Result<()> {
    let complaint = format!("cannot read the services in {}", path.display());
    let mut last = tokio::fs::read_to_string(&path).await.context(complaint.clone())?;
    apply(&last, &writer).context(complaint.clone())?;
    tokio::spawn(async move {
        let mut stamps = [None; 3];
        loop {
            tokio::time::sleep(RELOAD_PERIOD).await;
            // With thousands of callers it takes megabytes. File times are coarse, so each version is read twice.
            let stamp = tokio::fs::metadata(&path).await.ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()));
            stamps = [stamps[1], stamps[2], stamp];
            if stamps == [stamp; 3] {
                continue;
            }
            let text = tokio::fs::read_to_string(&path).await.unwrap_or_default();
            if text != last
                && let Err(error) = apply(&text, &writer)
            {
                tracing::warn!("{complaint}; keeping the last ones: {error:#}");
            }
            last = text;
        }
    });
    Ok(())
}

fn apply(text: &str, writer: &Writer) -> anyhow::Result<()> {
    let File { callers, aliases, gateways, services: entries } =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    for name in entries.keys() {
        ensure!(name.matches('/').count() == 1, "write the name {name:?} as NAMESPACE/NAME");
    }
    let callers = specs::read(callers, specs::check_caller)?;
    let aliases = specs::read(aliases, specs::check_alias)?;
    for service in writer.catalog.all() {
        if !entries.contains_key(&*service.name) {
            writer.remove(&service.name);
        }
    }
    for (name, entry) in entries {
        let access = match entry.access {
            _ if entry.needs_key => Access::Keyed { secret: None },
            Some(weir_crds::Access::Callers) => Access::Callers,
            Some(weir_crds::Access::Open) | None => Access::Open,
        };
        let settings = Settings::new(&entry.queue, &entry.target, access, entry.slots.map(NonZeroU32::get));
        let endpoints = entry.pods.into_iter().map(|address| Endpoint { address, uid: None });
        writer.catalog.set(&name, Settings { token: entry.token, ..settings }, endpoints.collect());
    }
    apply_callers(callers, gateways, writer);
    for gone in writer.catalog.aliases.resources().iter().filter(|name| !aliases.contains_key(*name)) {
        writer.catalog.aliases.remove(gone);
    }
    for (name, spec) in aliases {
        writer.catalog.aliases.set(ModelAlias::new(&name, spec));
    }
    Ok(())
}

fn apply_callers(callers: BTreeMap<String, CallerSpec>, gateways: Option<Gateways>, writer: &Writer) {
    for gone in writer.callers.all().iter().filter(|caller| !callers.contains_key(&*caller.sponsor.name)) {
        writer.callers.remove(&gone.sponsor.name);
    }
    for (name, spec) in callers {
        writer.callers.set(Caller::new(&name, spec));
    }
    let (addresses, token) = gateways.map(|gateways| (gateways.addresses, gateways.token)).unzip();
    writer.peers.set_token(token);
    writer.peers.set_addresses(&addresses.unwrap_or_default());
}
