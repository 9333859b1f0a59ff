//! `fetch`: puts the model where the engine will look, or fails with a reason that status can show.

mod download;
mod hub;
mod verify;

use std::path::PathBuf;

use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::ModelSource;

use download::Downloader;
use hub::Hub;

#[derive(clap::Args)]
pub struct Args {
    /// hf://ORG/REPO[@REVISION][/FILE], http(s)://…, pvc://CLAIM/PATH or file:///PATH
    #[arg(long, env = "WEIR_SOURCE")]
    source: ModelSource,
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
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // As PID 1 it would ignore SIGTERM, and a deleted pod would go on downloading.
    let termination = weir_runtime::termination()?;
    tokio::select! {
        result = fetch(&args) => Ok(result?),
        () = termination => anyhow::bail!("stopped before the model was complete"),
    }
}

async fn fetch(args: &Args) -> Result<(), Failure> {
    let path = args.source.local_path(&args.model_dir);
    let sha256 = args.sha256.as_deref();
    // A Secret made from a file usually ends in a newline.
    let downloader = || Downloader::new(args.token.as_deref().map(str::trim));
    match &args.source {
        ModelSource::Hub { repository, revision, file } => {
            let hub = Hub { downloader: downloader()?, url: &args.hub_url, repository, revision };
            match file {
                Some(file) => hub.save_file(file, &path, sha256).await?,
                None if sha256.is_some() => {
                    return Err(Failure::new(Reason::InvalidSpec, "sha256 checks one file; name it in the source."));
                }
                None => hub.save_repository(&path).await?,
            }
        }
        ModelSource::Web(url) => downloader()?.save(url, &path, sha256).await?,
        ModelSource::Claim { .. } | ModelSource::File(_) => verify::existing(&path, sha256).await?,
    }
    if args.require_gguf {
        verify::gguf(&path).inspect_err(|_| {
            // It may be a passing error page, which the next try must not find and keep.
            if args.source.is_download() {
                let _ = std::fs::remove_file(&path);
            }
        })?;
    }
    tracing::info!(path = %path.display(), "the model is ready");
    Ok(())
}
