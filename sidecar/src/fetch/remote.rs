//! What every source gives: a list of files, each of which can be opened at a range.

use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::LocalBoxStream;
use weir_protocol::failure::Failure;

use super::layers::Archive;
use super::retry::TryError;

#[derive(Default)]
pub struct Listing<'a> {
    pub files: Vec<RemoteFile<'a>>,
    /// Those of the files that hold others, lowest layer first.
    pub archives: Vec<Archive>,
    /// Names these very bytes. Without it, the first file's SHA-256 does.
    pub version: Option<String>,
    /// Weights that it holds twice have been left out.
    pub is_trimmed: bool,
}

/// One file to download, and where it goes.
pub struct RemoteFile<'a> {
    pub origin: Box<dyn Origin + 'a>,
    pub path: PathBuf,
    pub sha256: Option<String>,
    pub size: Option<u64>,
    /// Whether a file that is there already may be kept with no checksum to go by.
    pub trusts_existing: bool,
}

pub trait Origin {
    /// For a message, so with no credentials.
    fn shown(&self) -> String;

    /// With no `range`, the whole file. A `validator` is one that an earlier call has given.
    fn open<'a>(
        &'a self,
        range: Option<Range<u64>>,
        validator: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<Opened<'a>, TryError>>;
}

pub struct Opened<'a> {
    /// False if the server sends something else than the range: it has no ranges, or the file has changed.
    pub is_range: bool,
    /// Of the whole file.
    pub size: Option<u64>,
    /// Changes when the file does.
    pub validator: Option<String>,
    pub bytes: LocalBoxStream<'a, Result<Bytes, Failure>>,
}
