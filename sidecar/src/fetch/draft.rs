//! A file whose chunks arrive side by side, and the record from which a later run resumes them.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const HASH_BLOCK_BYTES: u64 = 1 << 20;

/// Which bytes of which version a draft holds.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    version: String,
    size: u64,
    chunk_bytes: u64,
    /// From the start of each chunk.
    received: Vec<u64>,
}

impl Record {
    fn missing(&self, chunk: usize) -> Range<u64> {
        let start = chunk as u64 * self.chunk_bytes;
        start + self.received[chunk]..start.saturating_add(self.chunk_bytes).min(self.size)
    }

    /// Where the first gap begins.
    fn whole_until(&self) -> u64 {
        let mut gaps = (0..self.received.len()).map(|chunk| self.missing(chunk)).filter(|gap| !gap.is_empty());
        gaps.next().map_or(self.size, |gap| gap.start)
    }
}

pub struct Draft {
    disk: Arc<OnDisk>,
    record: RefCell<Record>,
}

/// What a blocking thread works on.
struct OnDisk {
    path: PathBuf,
    file: File,
    /// Of the bytes so far, and how many those are. `None` if nobody needs it.
    hasher: Option<Mutex<(Sha256, u64)>>,
}

impl Draft {
    /// It goes on from an earlier run's bytes, if those were of this `version`.
    pub fn resume(path: &Path, version: &str, size: u64, chunk_bytes: u64, is_hashed: bool) -> io::Result<Self> {
        let earlier = fs::read(record_path(path)).ok().and_then(|json| serde_json::from_slice::<Record>(&json).ok());
        match earlier.filter(|record| record.version == version && record.size == size && path.is_file()) {
            Some(record) => Self::open(path, record, is_hashed),
            None => {
                discard(path);
                let received = vec![0; size.div_ceil(chunk_bytes) as usize];
                Self::open(path, Record { version: version.into(), size, chunk_bytes, received }, is_hashed)
            }
        }
    }

    /// For a file that can only come whole, as one chunk of unknown size. Nothing resumes it.
    pub fn whole(path: &Path, is_hashed: bool) -> io::Result<Self> {
        discard(path);
        let record = Record { version: String::new(), size: u64::MAX, chunk_bytes: u64::MAX, received: vec![0] };
        Self::open(path, record, is_hashed)
    }

    fn open(path: &Path, record: Record, is_hashed: bool) -> io::Result<Self> {
        let file = File::options().create(true).truncate(false).read(true).write(true).open(path)?;
        let disk = OnDisk { path: path.into(), file, hasher: is_hashed.then(Mutex::default) };
        Ok(Self { disk: Arc::new(disk), record: RefCell::new(record) })
    }

    pub fn chunks(&self) -> usize {
        self.record.borrow().received.len()
    }

    pub fn missing(&self, chunk: usize) -> Range<u64> {
        self.record.borrow().missing(chunk)
    }

    pub fn received(&self) -> u64 {
        self.record.borrow().received.iter().sum()
    }

    /// Adds to a chunk as much of `bytes` as it lacks, and returns how much that was.
    pub fn append(&self, chunk: usize, bytes: &[u8]) -> io::Result<u64> {
        let missing = self.missing(chunk);
        let length = (missing.end - missing.start).min(bytes.len() as u64);
        self.disk.file.write_all_at(&bytes[..length as usize], missing.start)?;
        self.record.borrow_mut().received[chunk] += length;
        Ok(length)
    }

    /// Makes what has come so far outlast a crash of the node, and hashes it while it is still in memory.
    pub async fn checkpoint(&self) -> io::Result<()> {
        let (disk, record) = (self.disk.clone(), self.record.borrow().clone());
        tokio::task::spawn_blocking(move || {
            disk.file.sync_data()?;
            fs::write(record_path(&disk.path), serde_json::to_vec(&record)?)?;
            disk.hash_until(record.whole_until())
        })
        .await?
    }

    /// After the last checkpoint.
    pub fn sha256(&self) -> Option<String> {
        Some(hex::encode(self.disk.hasher.as_ref()?.lock().0.clone().finalize()))
    }
}

impl OnDisk {
    fn hash_until(&self, end: u64) -> io::Result<()> {
        let Some(state) = &self.hasher else { return Ok(()) };
        let (hasher, hashed) = &mut *state.lock();
        let mut block = Vec::new();
        while *hashed < end {
            block.resize((end - *hashed).min(HASH_BLOCK_BYTES) as usize, 0);
            self.file.read_exact_at(&mut block, *hashed)?;
            hasher.update(&block);
            *hashed += block.len() as u64;
        }
        Ok(())
    }
}

fn record_path(draft: &Path) -> PathBuf {
    draft.with_extension("version")
}

/// Removes whatever is left of a draft.
pub fn discard(path: &Path) {
    let _ = fs::remove_file(record_path(path));
    let _ = fs::remove_file(path);
}
