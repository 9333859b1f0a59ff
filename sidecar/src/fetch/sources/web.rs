//! A model at an `http://` or `https://` address.

use std::path::Path;

use url::Url;
use weir_protocol::source::parts;

use crate::fetch::transfer::RemoteFile;

/// The file at `first_url`, to be saved as `first_path`, and the other parts if it is a split GGUF.
pub fn files(first_url: &Url, first_path: &Path, trusts_existing: bool) -> Vec<RemoteFile> {
    let url_paths = parts(first_url.path());
    let local_paths = parts(&first_path.to_string_lossy());
    let mut files = Vec::new();
    for (url_path, local_path) in url_paths.iter().zip(local_paths) {
        let mut url = first_url.clone();
        url.set_path(url_path);
        files.push(RemoteFile { url, path: local_path.into(), sha256: None, size: None, trusts_existing });
    }
    files
}
