//! The folder that a model is downloaded to, which other pods may share. `docs/models.md` has its layout.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weir_protocol::failure::Failure;

use super::failures::{failed, unwritable};

const LOCK_PERIOD: Duration = Duration::from_millis(250);

/// The list of the model's files. It is written last, when every file is whole and checked.
#[derive(Serialize, Deserialize)]
struct Receipt {
    /// A hash, since a URL may hold credentials.
    source: String,
    sizes: BTreeMap<PathBuf, u64>,
    /// The source's, when these were downloaded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// Weights that the source holds twice were left out.
    #[serde(default, rename = "isTrimmed", skip_serializing_if = "std::ops::Not::not")]
    is_trimmed: bool,
}

/// One model's folder.
pub struct Cache<'a> {
    pub root: &'a Path,
    identity: String,
}

impl<'a> Cache<'a> {
    pub fn new(root: &'a Path, identity: String) -> Self {
        Self { root, identity }
    }

    /// A file that is no part of the model.
    pub fn own(&self, name: &str) -> PathBuf {
        self.root.join(".weir").join(name)
    }

    fn receipt(&self) -> Option<Receipt> {
        serde_json::from_slice(&fs::read(self.own("complete.json")).ok()?).ok()
    }

    /// Whether the whole model is here. It needs no network, no lock and no right to write.
    pub fn is_complete(&self, may_be_trimmed: bool) -> bool {
        let is_whole =
            |(file, &size): (&PathBuf, &u64)| fs::metadata(self.root.join(file)).is_ok_and(|it| it.len() == size);
        self.own_receipt()
            .is_some_and(|receipt| (may_be_trimmed || !receipt.is_trimmed) && receipt.sizes.iter().all(is_whole))
    }

    fn own_receipt(&self) -> Option<Receipt> {
        self.receipt().filter(|receipt| receipt.source == self.identity)
    }

    /// Of the last download that finished here.
    pub fn version(&self) -> Option<String> {
        self.own_receipt()?.version
    }

    /// Those of that download, relative to the root.
    pub fn files(&self) -> Vec<PathBuf> {
        self.own_receipt().map(|receipt| receipt.sizes.into_keys().collect()).unwrap_or_default()
    }

    /// Whether a download has ever finished here. If so, and it is not complete now, its files have been damaged or
    /// are another model's.
    pub fn was_complete(&self) -> bool {
        self.receipt().is_some()
    }

    /// Takes the folder's lock. It never goes stale: the system releases it when it is dropped or the process dies.
    pub async fn lock(&self, on_waiting: impl Fn()) -> Result<File, Failure> {
        fs::create_dir_all(self.own("")).map_err(unwritable)?;
        let file = File::options().create(true).append(true).open(self.own("lock")).map_err(unwritable)?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => on_waiting(),
                Err(TryLockError::Error(error)) => return Err(failed("The model's volume must support flock", error)),
            }
            tokio::time::sleep(LOCK_PERIOD).await;
        }
    }

    /// Where a file grows until it is whole. No name from a hub can collide with it.
    pub fn draft_of(&self, path: &Path) -> PathBuf {
        let file = path.strip_prefix(self.root).unwrap_or(path).to_string_lossy();
        self.own(&format!("{}.partial", hex::encode(&Sha256::digest(format!("{}{file}", self.identity))[..16])))
    }

    pub fn mark_complete(
        &self,
        paths: &BTreeSet<PathBuf>,
        version: Option<String>,
        is_trimmed: bool,
    ) -> io::Result<()> {
        let size =
            |path: &PathBuf| Ok((path.strip_prefix(self.root).unwrap_or(path).into(), fs::metadata(path)?.len()));
        let sizes = paths.iter().map(size).collect::<io::Result<_>>()?;
        let receipt = Receipt { source: self.identity.clone(), sizes, version, is_trimmed };
        fs::write(self.own("complete.new"), serde_json::to_vec(&receipt)?)?;
        fs::rename(self.own("complete.new"), self.own("complete.json"))
    }
}
