//! Downloads files, and chunks of each, side by side. A file gets its name only when it is whole and checked.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, oneshot, watch};
use weir_protocol::download::Download;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::cache::Cache;
use super::draft::{self, Draft};
use super::failures::unwritable;
use super::remote::{Opened, RemoteFile};
use super::retry::{TryError, retry};
use super::verify;

/// A download is cut into about so many chunks, since each is a request that counts against the hub's limits.
const CHUNKS: u64 = 256;
/// The hub refuses a request for tens of gigabytes.
const CHUNK_BYTES: std::ops::RangeInclusive<u64> = (4 << 20)..=(1 << 30);
/// A larger figure is no file's.
const MOST_FILE_BYTES: u64 = 16 << 40;
/// A download that is killed loses no more than this.
const CHECKPOINT_PERIOD: Duration = Duration::from_millis(500);

pub struct Transfer<'a> {
    cache: &'a Cache<'a>,
    progress: &'a watch::Sender<Download>,
    files: &'a [RemoteFile<'a>],
    connections: Semaphore,
    at_once: usize,
}

impl<'a> Transfer<'a> {
    pub fn new(
        cache: &'a Cache<'a>,
        progress: &'a watch::Sender<Download>,
        files: &'a [RemoteFile<'a>],
        connections: usize,
    ) -> Self {
        Self { cache, progress, files, connections: Semaphore::new(connections), at_once: connections }
    }

    /// Returns the first file's SHA-256, if `hashes_first` or it has one to match.
    pub async fn run(&self, hashes_first: bool) -> Result<Option<String>, Failure> {
        let total_bytes = self.files.iter().try_fold(0_u64, |sum, file| sum.checked_add(file.size?));
        self.progress.send_modify(|progress| progress.total_bytes = total_bytes);
        let save = async |(index, file)| Ok((index, self.save(file, index == 0 && hashes_first).await?));
        let saved = stream::iter(self.files.iter().enumerate()).map(save).buffer_unordered(self.at_once);
        saved.try_fold(None, async |first, (index, sha256)| Ok(if index == 0 { sha256 } else { first })).await
    }

    async fn save(&self, file: &RemoteFile<'_>, needs_hash: bool) -> Result<Option<String>, Failure> {
        let RemoteFile { path, sha256, .. } = file;
        let is_hashed = needs_hash || sha256.is_some();
        if (sha256.is_some() || file.trusts_existing) && path.is_file() {
            let found = if is_hashed { Some(verify::sha256_of(path).await?) } else { None };
            if verify::checksum(found.as_deref(), sha256.as_deref()).is_ok() {
                self.count(std::fs::metadata(path).map_err(unwritable)?.len());
                return Ok(found);
            }
        }
        tracing::info!(url = file.origin.shown(), "downloading");
        let draft_path = self.cache.draft_of(path);
        let draft = match self.in_chunks(file, &draft_path, is_hashed).await? {
            Some(draft) => draft,
            None => {
                self.in_one_piece(file, &draft_path, is_hashed).await.inspect_err(|_| draft::discard(&draft_path))?
            }
        };
        let found = draft.sha256();
        let checked = verify::checksum(found.as_deref(), sha256.as_deref()).and_then(|()| {
            std::fs::create_dir_all(path.parent().unwrap_or(path)).map_err(unwritable)?;
            std::fs::rename(&draft_path, path).map_err(unwritable)
        });
        draft::discard(&draft_path);
        checked.map(|()| found)
    }

    /// `None` if the server gives no ranges that are sure to be of one version.
    async fn in_chunks(
        &self,
        file: &RemoteFile<'_>,
        draft_path: &Path,
        is_hashed: bool,
    ) -> Result<Option<Draft>, Failure> {
        if file.size == Some(0) {
            return Ok(None);
        }
        let Opened { is_range, size, validator, .. } = {
            let _connection = self.connections.acquire().await;
            retry(self.progress, async || file.origin.open(Some(0..1), None).await).await?
        };
        let size = size.filter(|&size| size < MOST_FILE_BYTES);
        if self.files.len() == 1 {
            self.progress.send_modify(|progress| progress.total_bytes = size.or(progress.total_bytes));
        }
        // A checksum shows a mixture anyway, and a CDN's servers may each have tags of their own.
        let validator = validator.filter(|_| file.sha256.is_none());
        let (true, Some(size), Some(version)) = (is_range, size, file.sha256.as_ref().or(validator.as_ref())) else {
            return Ok(None);
        };
        let whole_download = self.progress.borrow().total_bytes.unwrap_or(0).max(size);
        let chunk_bytes = (whole_download / CHUNKS).clamp(*CHUNK_BYTES.start(), *CHUNK_BYTES.end());
        let draft = Draft::resume(draft_path, version, size, chunk_bytes, is_hashed).map_err(unwritable)?;
        self.count(draft.received());

        let has_changed = Cell::new(false);
        let receive = async |chunk| {
            let _connection = self.connections.acquire().await;
            let attempt = async || {
                while !draft.missing(chunk).is_empty() && !has_changed.get() {
                    let opened = file.origin.open(Some(draft.missing(chunk)), validator.as_deref()).await?;
                    // Not every server heeds If-Range.
                    if !opened.is_range || (validator.is_some() && opened.validator != validator) {
                        has_changed.set(true);
                    } else if self.receive(opened, &draft, chunk).await? == 0 {
                        return Err(Failure::new(
                            Reason::DownloadFailed,
                            format!("{} sent nothing.", file.origin.shown()),
                        )
                        .into());
                    }
                }
                Ok(())
            };
            retry(self.progress, attempt).await
        };
        let chunks = stream::iter(0..draft.chunks()).map(Ok).try_for_each_concurrent(self.at_once, receive);
        with_checkpoints(&draft, chunks).await?;
        if has_changed.get() {
            self.take_back(&draft);
            return Ok(None);
        }
        Ok(Some(draft))
    }

    async fn in_one_piece(&self, file: &RemoteFile<'_>, draft_path: &Path, is_hashed: bool) -> Result<Draft, Failure> {
        let _connection = self.connections.acquire().await;
        let attempt = async || {
            let opened = file.origin.open(None, None).await?;
            let draft = Draft::whole(draft_path, is_hashed).map_err(unwritable)?;
            let receiving = async { Ok(self.receive(opened, &draft, 0).await) };
            with_checkpoints(&draft, receiving).await?.inspect_err(|_| self.take_back(&draft))?;
            Ok(draft)
        };
        retry(self.progress, attempt).await
    }

    /// Returns how many bytes came.
    async fn receive(&self, mut opened: Opened<'_>, draft: &Draft, chunk: usize) -> Result<u64, TryError> {
        let mut received = 0;
        while let Some(bytes) = opened.bytes.try_next().await? {
            let taken = draft.append(chunk, &bytes).map_err(|error| TryError::permanent(unwritable(error)))?;
            self.count(taken);
            received += taken;
            if taken < bytes.len() as u64 {
                break;
            }
        }
        Ok(received)
    }

    fn count(&self, bytes: u64) {
        self.progress.send_modify(|progress| progress.received_bytes += bytes);
    }

    fn take_back(&self, draft: &Draft) {
        self.progress.send_modify(|progress| progress.received_bytes -= draft.received());
    }
}

/// The last checkpoint comes after the work, even if that fails: a refusal may pass, as when a token is renewed.
async fn with_checkpoints<T>(draft: &Draft, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let (working, mut ended) = oneshot::channel::<()>();
    let work = async {
        let _working = working;
        Ok(work.await)
    };
    let checkpoints = async {
        loop {
            let has_ended = tokio::time::timeout(CHECKPOINT_PERIOD, &mut ended).await.is_ok();
            draft.checkpoint().await.map_err(unwritable)?;
            if has_ended {
                return Ok::<_, Failure>(());
            }
        }
    };
    tokio::try_join!(work, checkpoints)?.0
}
