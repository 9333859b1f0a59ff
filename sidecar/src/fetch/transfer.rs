//! Downloads one file. It resumes after a break or a restart, and gets its name only when it is whole and checked.

use std::io;
use std::path::{Path, PathBuf};

use reqwest::StatusCode;
use reqwest::header::{CONTENT_RANGE, ETAG, IF_RANGE, LAST_MODIFIED, RANGE};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::cache::Cache;
use super::failures::unwritable;
use super::http::{Http, TryError, broken, shown};
use super::verify;

/// One file to download, and where it goes.
pub struct RemoteFile {
    pub url: Url,
    pub path: PathBuf,
    pub sha256: Option<String>,
    pub size: Option<u64>,
    /// Whether a file that is there already may be kept with no checksum to go by.
    pub trusts_existing: bool,
}

/// The bytes received so far.
struct Draft {
    file: File,
    length: u64,
    hasher: Sha256,
    /// Names the version of the file that these bytes came from. It is kept in a file beside them.
    validator: String,
    validator_path: PathBuf,
}

impl Draft {
    async fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(path).await?;
        // A server refuses a range that starts at the end.
        let length = file.metadata().await?.len().saturating_sub(1);
        file.set_len(length).await?;
        let hasher = verify::hash(File::open(path).await?).await?;
        let validator_path = path.with_extension("version");
        let validator = std::fs::read_to_string(&validator_path).unwrap_or_default();
        Ok(Self { file, length, hasher, validator, validator_path })
    }

    async fn start_over(&mut self, validator: &str) -> io::Result<()> {
        self.file.set_len(0).await?;
        self.length = 0;
        self.hasher = Sha256::new();
        self.validator = validator.into();
        std::fs::write(&self.validator_path, validator)
    }
}

/// Puts one file in the cache. `is_only_file` lets its own size stand for the whole download's.
pub async fn save(http: &Http<'_>, cache: &Cache<'_>, file: &RemoteFile, is_only_file: bool) -> Result<(), Failure> {
    let RemoteFile { url, path, sha256, .. } = file;
    let may_keep = sha256.is_some() || file.trusts_existing;
    if may_keep && path.is_file() && verify::existing(path, sha256.as_deref()).await.is_ok() {
        let size = std::fs::metadata(path).map_err(unwritable)?.len();
        http.progress.send_modify(|progress| progress.received_bytes += size);
        return Ok(());
    }
    let draft_path = cache.draft_of(path);
    let earlier_files = http.progress.borrow().received_bytes;
    let mut draft = Draft::open(&draft_path).await.map_err(unwritable)?;
    tracing::info!(url = shown(url), from_byte = draft.length, "downloading");
    let report = |received: u64, size: Option<u64>| {
        http.progress.send_modify(|progress| {
            progress.received_bytes = earlier_files + received;
            progress.total_bytes = size.filter(|_| is_only_file).or(progress.total_bytes);
        });
    };
    let received = http.retry(async || receive(http, url, &mut draft, &report).await).await;
    draft.file.flush().await.map_err(unwritable)?;
    let checked = received.and_then(|()| sha256.as_ref().map_or(Ok(()), |it| verify::checksum(draft.hasher, it)));
    if checked.is_ok() {
        draft.file.sync_all().await.map_err(unwritable)?;
        std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unwritable)?;
        std::fs::rename(&draft_path, path).map_err(unwritable)?;
    }
    // A refusal may pass, as when a token is renewed. Wrong bytes never do.
    if checked.as_ref().err().is_none_or(|failure| failure.reason == Reason::ChecksumMismatch || draft.length == 0) {
        let _ = std::fs::remove_file(draft_path);
        let _ = std::fs::remove_file(draft.validator_path);
    }
    checked
}

async fn receive(
    http: &Http<'_>,
    url: &Url,
    draft: &mut Draft,
    report: impl Fn(u64, Option<u64>),
) -> Result<(), TryError> {
    let mut request = http.get(url);
    if draft.length > 0 && !draft.validator.is_empty() {
        request = request.header(RANGE, format!("bytes={}-", draft.length)).header(IF_RANGE, &draft.validator);
    }
    let mut response = http.send(request, url).await?;
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    if response.status() != StatusCode::PARTIAL_CONTENT {
        // A weak tag never matches in If-Range.
        let validator = header(ETAG).filter(|tag| !tag.starts_with("W/")).or(header(LAST_MODIFIED));
        draft.start_over(validator.unwrap_or_default()).await.map_err(unwritable)?;
    } else if !header(CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {}-", draft.length))) {
        draft.start_over("").await.map_err(unwritable)?;
        return Err(Failure::new(Reason::DownloadFailed, format!("{} sent the wrong range.", shown(url))).into());
    }
    let size = response.content_length().map(|rest| draft.length.saturating_add(rest));
    loop {
        report(draft.length, size);
        let Some(chunk) = response.chunk().await.map_err(|error| broken(url, error))? else { return Ok(()) };
        if let Err(error) = draft.file.write_all(&chunk).await {
            // How much was written is not known, so only a fresh look at the file may go on.
            return Err(TryError::permanent(unwritable(error)));
        }
        draft.hasher.update(&chunk);
        draft.length += chunk.len() as u64;
    }
}
