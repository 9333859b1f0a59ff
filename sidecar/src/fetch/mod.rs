//! `fetch`: puts the model where the engine will look, or fails with a reason that status can show.

mod download;
mod folder;
mod http;
mod hub;
mod verify;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;
use url::Url;
use weir_protocol::download::{Download, Pause, ROUTE};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::{ModelSource, identity, parts};

use download::Wanted;
use folder::{Folder, unwritable};
use http::Http;
use hub::Hub;

#[derive(clap::Args)]
pub struct Args {
    /// hf://ORG/REPO[@REVISION][/FILE], http(s)://…, pvc://CLAIM/PATH or file:///PATH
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
    /// The hub behind hf:// sources
    #[arg(long, env = "WEIR_HUB_URL", value_name = "URL", default_value = "https://huggingface.co")]
    hub_url: Url,
    /// A bearer token for the source's own host. It does not follow a redirect to another
    #[arg(long, env = "WEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where to tell how far the download has come
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // As PID 1 it would ignore SIGTERM, and a deleted pod would go on downloading.
    let termination = weir_runtime::termination()?;
    let (progress, latest) = watch::channel(Download::default());
    if let Some(address) = args.admin_listen {
        let router = Router::new().route(ROUTE, get(async move || Json(*latest.borrow())));
        tokio::spawn(axum::serve(weir_runtime::listen("admin", address).await?, router).into_future());
    }
    tokio::select! {
        result = fetch(&args, &progress) => Ok(result?),
        () = termination => anyhow::bail!("stopped before the model was complete"),
    }
}

async fn fetch(args: &Args, progress: &watch::Sender<Download>) -> Result<(), Failure> {
    let source: ModelSource =
        args.source.parse().map_err(|error| invalid(format!("Correct model.source: {error}.")))?;
    let path = source.local_path(&args.model_dir);
    let parts: Vec<_> = parts(&path.to_string_lossy()).into_iter().map(PathBuf::from).collect();
    if parts[0] != path {
        return Err(invalid("Name the first part of a split GGUF in model.source: the one with -00001-of-."));
    }
    if source.is_download() {
        download(args, &source, &parts, progress).await?;
    } else {
        verify::existing(&path, args.sha256.as_deref()).await?;
    }
    check_format(args, &parts)?;
    tracing::info!(path = %path.display(), "the model is ready");
    Ok(())
}

async fn download(
    args: &Args,
    source: &ModelSource,
    parts: &[PathBuf],
    progress: &watch::Sender<Download>,
) -> Result<(), Failure> {
    let folder = Folder::new(&args.model_dir, identity(&args.source, args.sha256.as_deref()));
    if folder.is_complete() {
        return Ok(());
    }
    let _lock = folder.lock(|| progress.send_modify(|it| it.pause = Some(Pause::OtherPod))).await?;
    if folder.is_complete() {
        return Ok(());
    }
    progress.send_replace(Download::default());
    // A Secret made from a file usually ends in a newline, and may begin with a byte-order mark.
    let token = args.token.as_deref().map(|token| token.trim_start_matches('\u{feff}').trim());
    let http = Http::new(token, progress)?;
    let mut files = plan(args, source, &parts[0], &http, !folder.was_complete()).await?;
    if let Some((first, sha256)) = files.first_mut().zip(args.sha256.clone()) {
        first.sha256 = Some(sha256);
    }
    let total_bytes = files.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.size?));
    progress.send_modify(|progress| progress.total_bytes = total_bytes);
    for file in &files {
        download::save(&http, &folder, file, files.len() == 1).await?;
    }
    // It may be a passing error page, which the next try must not find and keep.
    check_format(args, parts).inspect_err(|_| parts.iter().for_each(|part| drop(std::fs::remove_file(part))))?;
    folder.mark_complete(files.iter().map(|file| file.path.as_path())).map_err(unwritable)
}

async fn plan(
    args: &Args,
    source: &ModelSource,
    path: &Path,
    http: &Http<'_>,
    trusts_existing: bool,
) -> Result<Vec<Wanted>, Failure> {
    let mut files = Vec::new();
    match source {
        ModelSource::Hub { file: None, .. } if args.sha256.is_some() || args.require_gguf => {
            return Err(invalid("model.source is a whole repository. Name one file, as in hf://ORG/REPO/FILE.gguf."));
        }
        ModelSource::Hub { repository, revision, file } => {
            let mut hub = Hub { http, url: &args.hub_url, repository, revision: revision.clone() };
            let (names, folder) = match file {
                Some(file) => (parts(file), args.model_dir.as_path()),
                None => (hub.list().await?, path),
            };
            for name in names {
                files.push(hub.describe(&name, folder).await?);
            }
        }
        ModelSource::Web(first) => {
            for (address, path) in parts(first.path()).iter().zip(parts(&path.to_string_lossy())) {
                let mut url = first.clone();
                url.set_path(address);
                files.push(Wanted { url, path: path.into(), sha256: None, size: None, trusts_existing });
            }
        }
        ModelSource::Claim { .. } | ModelSource::File(_) => {}
    }
    Ok(files)
}

fn check_format(args: &Args, parts: &[PathBuf]) -> Result<(), Failure> {
    parts.iter().filter(|_| args.require_gguf).try_for_each(|part| verify::gguf(part))
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(Reason::InvalidSpec, message)
}
