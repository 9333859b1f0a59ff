//! `fetch-adapters`: downloads each adapter that the settings list, for the proxy to have the engine load.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep};
use weir_protocol::adapters::Adapter;
use weir_protocol::download::Download;
use weir_protocol::failure::Failure;
use weir_protocol::settings::Settings;
use weir_protocol::source::{ModelSource, identity};

use super::access::{Access, AccessArgs};
use super::cache::Cache;
use super::download::Job;
use super::failures::invalid_spec;
use crate::adapter_folder::AdapterFolder;

const READ_PERIOD: Duration = Duration::from_millis(250);
/// For each adapter. They are small, and all of a service's may come at once.
const CONNECTIONS: usize = 2;
/// After a failure. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(2);
/// An engine may read an adapter's files again for a request that began before it was removed.
const KEPT_AFTER_REMOVAL: Duration = Duration::from_mins(10);

#[derive(clap::Args)]
pub struct AdaptersArgs {
    /// The proxy's settings, which are followed
    #[arg(long, env = "WEIR_SETTINGS_FILE", value_name = "FILE")]
    settings_file: PathBuf,
    /// Where the adapters go
    #[arg(long, env = "WEIR_ADAPTERS_DIR", value_name = "DIR")]
    adapters_dir: PathBuf,
    /// The base model's source, which says what host the token is for
    #[arg(long, env = "WEIR_SOURCE")]
    source: ModelSource,
    #[command(flatten)]
    access: AccessArgs,
}

pub async fn run(args: AdaptersArgs) -> anyhow::Result<()> {
    let termination = weir_runtime::termination()?;
    let tasks = LocalSet::new();
    tokio::select! {
        result = tasks.run_until(follow(Rc::new(args))) => result,
        () = termination => Ok(()),
    }
}

async fn follow(args: Rc<AdaptersArgs>) -> anyhow::Result<()> {
    let folder = AdapterFolder(args.adapters_dir.clone());
    let mut downloads: HashMap<String, JoinHandle<()>> = HashMap::new();
    let mut unwanted_since = HashMap::new();
    loop {
        // The proxy tells of settings that cannot be read.
        if let Some(wanted) = read_wanted(&args.settings_file) {
            downloads.extract_if(|id, _| !wanted.contains_key(id)).for_each(|(_, download)| download.abort());
            for (id, adapter) in wanted {
                unwanted_since.remove(&id);
                downloads.entry(id).or_insert_with(|| spawn_local(keep_trying(args.clone(), adapter)));
            }
            for id in folder.ids()?.into_iter().filter(|id| !downloads.contains_key(id)) {
                if unwanted_since.entry(id.clone()).or_insert_with(Instant::now).elapsed() > KEPT_AFTER_REMOVAL {
                    unwanted_since.remove(&id);
                    let _ = std::fs::remove_dir_all(folder.of(&id));
                }
            }
        }
        sleep(READ_PERIOD).await;
    }
}

/// By their ids.
fn read_wanted(settings_file: &Path) -> Option<HashMap<String, Adapter>> {
    let settings: Settings = serde_json::from_slice(&std::fs::read(settings_file).ok()?).ok()?;
    Some(settings.adapters.into_iter().map(|adapter| (adapter.id(), adapter)).collect())
}

async fn keep_trying(args: Rc<AdaptersArgs>, adapter: Adapter) {
    let (folder, id) = (AdapterFolder(args.adapters_dir.clone()), adapter.id());
    let mut pause = FIRST_PAUSE;
    loop {
        let outcome = fetch(&args, &adapter, &folder.of(&id)).await;
        let outcome = outcome.map_err(|failure| failure.message.replace("model.source", "its source"));
        match (folder.set_outcome(&id, &outcome), outcome) {
            (Ok(()), Ok(_)) => return tracing::info!(adapter.name, "the adapter is ready"),
            (Ok(()), Err(message)) => tracing::warn!(adapter.name, "{message}"),
            (Err(error), _) => tracing::warn!(adapter.name, %error, "cannot write to the adapters' volume"),
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Returns the folder that the engine is to load.
async fn fetch(args: &AdaptersArgs, adapter: &Adapter, root: &Path) -> Result<PathBuf, Failure> {
    let source: ModelSource =
        adapter.source.parse().map_err(|error| invalid_spec(format!("Correct its source: {error}.")))?;
    let path = source.local_path(root);
    match source {
        // Only the engine sees it.
        ModelSource::File(_) => return Ok(path),
        ModelSource::Claim { .. } => return Err(invalid_spec("Add its claim to pod.volumes and pod.volumeMounts.")),
        _ => {}
    }
    let job = Job {
        source: &source,
        cache: &Cache::new(root, identity(&adapter.source, None)),
        sha256: None,
        requires_gguf: false,
        prefers_safetensors: true,
        required_file: Some("adapter_config.json"),
        pin: None,
        connections: CONNECTIONS,
        progress: &watch::Sender::new(Download::default()),
    };
    // Read anew each time, since the Secret may have been corrected.
    job.run(&Access::read(&args.access, &args.source)?).await?;
    Ok(path)
}
