//! `fetch`: puts the model where the engine will look, or fails with a reason that status can show.

mod access;
pub mod adapters;
mod cache;
mod download;
mod draft;
mod failures;
mod http;
mod layers;
mod remote;
mod retry;
mod sources;
mod transfer;
mod verify;
mod weights;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;
use weir_protocol::download::{Download, PIN_PREFIX, ROUTE, UNPINNED};
use weir_protocol::failure::Failure;
use weir_protocol::source::{KERNELS_FOLDER, ModelSource, identity, parts};

use access::{Access, AccessArgs};
use cache::Cache;
use download::Job;
use failures::{invalid_spec, unwritable};

/// Servers limit each connection's rate far below a node's.
const CONNECTIONS: usize = 16;
/// With no operator to tell it, a pod takes the version that it finds.
const PIN_PATIENCE: Duration = Duration::from_secs(15);
const PIN_PERIOD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct FetchArgs {
    /// As in a resource's model.source
    #[arg(long, env = "WEIR_SOURCE")]
    source: String,
    /// Where downloads go, or where a pvc:// source's claim is mounted
    #[arg(long, env = "WEIR_MODEL_DIR", value_name = "DIR")]
    model_dir: PathBuf,
    /// The file's SHA-256. Without it, the hub's own is checked when it gives one
    #[arg(long, env = "WEIR_SHA256", value_name = "HEX")]
    sha256: Option<String>,
    /// Refuse a model that is not a GGUF file
    #[arg(long, env = "WEIR_REQUIRE_GGUF")]
    require_gguf: bool,
    /// Of a folder that has its weights as safetensors, leave out the same weights in other forms
    #[arg(long, env = "WEIR_PREFER_SAFETENSORS")]
    prefer_safetensors: bool,
    /// A file that names the version to get, as an earlier fetch has told it in its termination log, or else says `none`
    #[arg(long, env = "WEIR_PIN_FILE", value_name = "FILE")]
    pin_file: Option<PathBuf>,
    /// A folder to create for the engine's compiled kernels
    #[arg(long, env = "WEIR_KERNELS_DIR", value_name = "DIR")]
    kernels_dir: Option<PathBuf>,
    /// Where to tell how far the download has come
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    access: AccessArgs,
}

pub async fn run(args: FetchArgs, common: &weir_runtime::CommonArgs) -> anyhow::Result<()> {
    // As PID 1 it would ignore SIGTERM, and a deleted pod would go on downloading.
    let termination = weir_runtime::termination()?;
    let (progress, latest) = watch::channel(Download::default());
    if let Some(address) = args.admin_listen {
        let router = Router::new().route(ROUTE, get(async move || Json(*latest.borrow())));
        tokio::spawn(axum::serve(weir_runtime::listen("admin", address).await?, router).into_future());
    }
    let version = tokio::select! {
        version = fetch(&args, &progress) => version?,
        () = termination => anyhow::bail!("stopped before the model was complete"),
    };
    if let Some(version) = version.filter(|_| args.pin_file.is_some()) {
        common.leave_message(&format!("{PIN_PREFIX}{version}"));
    }
    Ok(())
}

/// Returns the version that was downloaded, if the source has versions.
async fn fetch(args: &FetchArgs, progress: &watch::Sender<Download>) -> Result<Option<String>, Failure> {
    let source: ModelSource =
        args.source.parse().map_err(|error| invalid_spec(format!("Correct model.source: {error}.")))?;
    let path = if args.require_gguf { source.gguf_path(&args.model_dir) } else { source.local_path(&args.model_dir) };
    let parts: Vec<_> = parts(&path.to_string_lossy()).into_iter().map(PathBuf::from).collect();
    if parts[0] != path {
        return Err(invalid_spec("Name the first part of a split GGUF in model.source: the one with -00001-of-."));
    }
    let mut version = None;
    if source.is_download() {
        let cache = Cache::new(&args.model_dir, identity(&args.source, args.sha256.as_deref()));
        let job = Job {
            source: &source,
            cache: &cache,
            sha256: args.sha256.as_deref(),
            requires_gguf: args.require_gguf,
            prefers_safetensors: args.prefer_safetensors,
            required_file: None,
            pin: await_pin(args.pin_file.as_deref()).await,
            connections: CONNECTIONS,
            progress,
        };
        version = job.run(&Access::read(&args.access, &source)?).await?;
        if args.require_gguf && matches!(source, ModelSource::Image { file: None, .. }) {
            link_only_gguf(&cache.files(), &path)?;
        }
    }
    // An image's files have digests of their own, and other downloads have been checked on their way.
    let is_checked = source.is_download() && !matches!(source, ModelSource::Image { .. });
    verify::existing(&path, args.sha256.as_deref().filter(|_| !is_checked)).await?;
    if args.require_gguf {
        parts.iter().try_for_each(|part| verify::gguf(part))?;
    }
    args.kernels_dir.as_deref().map_or(Ok(()), create_kernels_folder).map_err(unwritable)?;
    tracing::info!(path = %path.display(), "the model is ready");
    Ok(version)
}

/// The kubelet would create it for root. The folders above it are shared with pods that may run
/// as other users.
fn create_kernels_folder(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    for shared in folder.ancestors().skip(1).take_while(|it| it.iter().any(|part| part == KERNELS_FOLDER)) {
        // Only their owner can, and has.
        let _ = std::fs::set_permissions(shared, std::fs::Permissions::from_mode(0o1777));
    }
    Ok(())
}

async fn await_pin(file: Option<&Path>) -> Option<String> {
    let file = file?;
    let told = async {
        loop {
            match std::fs::read_to_string(file) {
                Ok(pin) if !pin.trim().is_empty() => return pin.trim().to_owned(),
                _ => tokio::time::sleep(PIN_PERIOD).await,
            }
        }
    };
    tokio::time::timeout(PIN_PATIENCE, told).await.ok().filter(|pin| pin != UNPINNED)
}

/// `files` are relative to the link's folder.
fn link_only_gguf(files: &[PathBuf], link: &Path) -> Result<(), Failure> {
    let ggufs: Vec<_> = files.iter().filter(|file| file.extension().is_some_and(|it| it == "gguf")).collect();
    let [file] = ggufs[..] else {
        let advice = match ggufs.first().and_then(|file| file.file_name()) {
            Some(name) => format!("Name one, as in oci://REGISTRY/REPO:TAG/{}.", name.display()),
            None => "Use another engine kind.".into(),
        };
        return Err(invalid_spec(format!(
            "This engine serves one GGUF file, and the image has {}. {advice}",
            ggufs.len()
        )));
    };
    match std::os::unix::fs::symlink(file, link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists && !link.exists() => Err(unwritable(error)),
        _ => Ok(()),
    }
}
