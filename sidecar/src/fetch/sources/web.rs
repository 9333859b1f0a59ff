//! A model at an `http://` or `https://` address.

use url::Url;
use weir_protocol::source::parts;

use super::wanted::Wanted;
use crate::fetch::http::{AtUrl, Http};
use crate::fetch::remote::{Listing, RemoteFile};

/// The file at `first_url`, and the other parts if it is a split GGUF.
pub fn list<'a>(http: &'a Http<'a>, first_url: &Url, wanted: &Wanted<'_>) -> Listing<'a> {
    let trusts_existing = !wanted.cache.was_complete();
    let mut files = Vec::new();
    for (url_path, local_path) in parts(first_url.path()).iter().zip(parts(&wanted.path.to_string_lossy())) {
        let mut url = first_url.clone();
        url.set_path(url_path);
        let origin = Box::new(AtUrl { http, url });
        files.push(RemoteFile { origin, path: local_path.into(), sha256: None, size: None, trusts_existing });
    }
    Listing { files, ..Listing::default() }
}
