//! `fetch`: puts the model where the engine will look, or fails with a reason that status can show.

mod cache;
mod failures;
mod http;
mod sources;
mod transfer;
mod verify;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;
use url::Url;
use weir_protocol::download::{Download, Pause, ROUTE};
use weir_protocol::failure::Failure;
use weir_protocol::source::{ModelSource, identity, parts};

use cache::Cache;
use failures::{invalid_spec, unwritable};
use http::{Http, as_meant};
use sources::hub::Hub;
use sources::web;
use transfer::RemoteFile;

#[derive(clap::Args)]
pub struct FetchArgs {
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
    /// An HTTP proxy for all but the hosts in NO_PROXY. It may hold a user and a password
    #[arg(long, env = "WEIR_PROXY", value_name = "URL", hide_env_values = true)]
    proxy: Option<String>,
    /// Certificates in PEM to trust beside the public authorities
    #[arg(long, env = "WEIR_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Where to tell how far the download has come
    #[arg(long, env = "WEIR_ADMIN_LISTEN", value_name = "ADDR")]
    admin_listen: Option<SocketAddr>,
}

pub async fn run(args: FetchArgs) -> anyhow::Result<()> {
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

async fn fetch(args: &FetchArgs, progress: &watch::Sender<Download>) -> Result<(), Failure> {
    let source: ModelSource =
        args.source.parse().map_err(|error| invalid_spec(format!("Correct model.source: {error}.")))?;
    let path = source.local_path(&args.model_dir);
    let parts: Vec<_> = parts(&path.to_string_lossy()).into_iter().map(PathBuf::from).collect();
    if parts[0] != path {
        return Err(invalid_spec("Name the first part of a split GGUF in model.source: the one with -00001-of-."));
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
    args: &FetchArgs,
    source: &ModelSource,
    parts: &[PathBuf],
    progress: &watch::Sender<Download>,
) -> Result<(), Failure> {
    let cache = Cache::new(&args.model_dir, identity(&args.source, args.sha256.as_deref()));
    if cache.is_complete() {
        return Ok(());
    }
    let _lock = cache.lock(|| progress.send_modify(|it| it.pause = Some(Pause::OtherPod))).await?;
    if cache.is_complete() {
        return Ok(());
    }
    progress.send_replace(Download::default());
    let token = args.token.as_deref().map(as_meant);
    let proxy = args.proxy.as_deref().map(as_meant);
    let http = Http::new(token, proxy, args.ca_file.as_deref(), progress)?;
    let mut files = list_files(args, source, &parts[0], &http, !cache.was_complete()).await?;
    if let Some((first, sha256)) = files.first_mut().zip(args.sha256.clone()) {
        first.sha256 = Some(sha256);
    }
    let total_bytes = files.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.size?));
    progress.send_modify(|progress| progress.total_bytes = total_bytes);
    for file in &files {
        transfer::save(&http, &cache, file, files.len() == 1).await?;
    }
    // It may be a passing error page, which the next try must not find and keep.
    if let Err(failure) = check_format(args, parts) {
        for part in parts {
            let _ = std::fs::remove_file(part);
        }
        return Err(failure);
    }
    cache.mark_complete(files.iter().map(|file| file.path.as_path())).map_err(unwritable)
}

async fn list_files(
    args: &FetchArgs,
    source: &ModelSource,
    path: &Path,
    http: &Http<'_>,
    trusts_existing: bool,
) -> Result<Vec<RemoteFile>, Failure> {
    match source {
        ModelSource::Hub { file: None, .. } if args.sha256.is_some() || args.require_gguf => {
            Err(invalid_spec("model.source is a whole repository. Name one file, as in hf://ORG/REPO/FILE.gguf."))
        }
        ModelSource::Hub { repository, revision, file } => {
            let mut hub = Hub { http, url: &args.hub_url, repository, revision: revision.clone() };
            match file {
                Some(file) => hub.files(&parts(file), &args.model_dir).await,
                None => hub.repository_files(path).await,
            }
        }
        ModelSource::Web(url) => Ok(web::files(url, path, trusts_existing)),
        ModelSource::Claim { .. } | ModelSource::File(_) => Ok(Vec::new()),
    }
}

fn check_format(args: &FetchArgs, parts: &[PathBuf]) -> Result<(), Failure> {
    if args.require_gguf {
        for part in parts {
            verify::gguf(part)?;
        }
    }
    Ok(())
}
