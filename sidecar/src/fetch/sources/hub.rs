//! Asks the Hugging Face hub which files a model has, where they are, and their checksums.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::parts;

use super::wanted::Wanted;
use crate::fetch::failures::{contained, failed, invalid_spec};
use crate::fetch::http::{AtUrl, Http, header};
use crate::fetch::remote::{Listing, RemoteFile};
use crate::fetch::retry::retry;
use crate::fetch::weights::keep_safetensors;

const MAX_LISTING_BYTES: usize = 16 << 20;
const QUESTIONS_AT_ONCE: usize = 8;

struct Hub<'a, 'w> {
    http: &'a Http<'a>,
    url: &'w Url,
    repository: &'w str,
    /// It becomes a commit as soon as the hub names one, so that a push in between cannot mix two models.
    revision: String,
    wanted: &'w Wanted<'w>,
}

#[derive(Deserialize)]
struct Commit {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

/// With no `file`, the whole repository.
pub async fn list<'a>(
    http: &'a Http<'a>,
    url: &Url,
    repository: &str,
    revision: &str,
    file: Option<&str>,
    wanted: &Wanted<'_>,
) -> Result<Listing<'a>, Failure> {
    let mut hub = Hub { http, url, repository, revision: wanted.pin.unwrap_or(revision).into(), wanted };
    let mut listing = Listing::default();
    let (names, folder) = match file {
        Some(file) => {
            let (first, commit) = hub.describe(file, wanted.cache.root).await?;
            hub.revision = commit;
            listing.files.push(first);
            (parts(file).split_off(1), wanted.cache.root)
        }
        None if wanted.is_one_file => {
            return Err(invalid_spec(
                "model.source is a whole repository. Name one file, as in hf://ORG/REPO/FILE.gguf.",
            ));
        }
        None => {
            let Commit { sha, siblings } = hub.commit().await?;
            hub.revision = sha;
            let mut names: Vec<_> = siblings.into_iter().map(|sibling| sibling.rfilename).collect();
            listing.is_trimmed = wanted.prefers_safetensors && keep_safetensors(&mut names, |name| name);
            (names, wanted.path)
        }
    };
    let described = stream::iter(&names).map(|name| hub.describe(name, folder)).buffered(QUESTIONS_AT_ONCE);
    listing.files.extend(described.map_ok(|(file, _)| file).try_collect::<Vec<_>>().await?);
    listing.version = Some(hub.revision);
    Ok(listing)
}

impl<'a> Hub<'a, '_> {
    async fn commit(&self) -> Result<Commit, Failure> {
        let route = ["api", "models"].into_iter().chain(self.repository.split('/')).chain(["revision", &self.revision]);
        let url = self.address(route)?;
        let unreadable = |error| failed("Cannot read the hub's list of files", error);
        let body = retry(self.wanted.progress, async || {
            let body = reqwest::Body::from(self.http.send(self.http.get(&url), &url).await?);
            let whole = Limited::new(body, MAX_LISTING_BYTES).collect().await;
            Ok(whole.map_err(anyhow::Error::from_boxed).map_err(unreadable)?)
        });
        serde_json::from_slice(&body.await?.to_bytes()).map_err(|error| unreadable(error.into()))
    }

    /// Returns the file and its commit. A large file's tag is its SHA-256. A small file's is a shorter git hash, which is
    /// not checked.
    async fn describe(&self, file: &str, folder: &Path) -> Result<(RemoteFile<'a>, String), Failure> {
        let url = self.address_of(&self.revision, contained(file)?)?;
        let response = retry(self.wanted.progress, async || self.http.send(self.http.head(&url), &url).await).await?;
        let header = |name| header(response.headers(), name);
        let hash = header("x-linked-etag").or(header("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let size = header("x-linked-size").or(header("content-length").filter(|_| response.status().is_success()));
        let commit = header("x-repo-commit").unwrap_or(&self.revision);
        let file = RemoteFile {
            origin: Box::new(AtUrl { http: self.http, url: self.address_of(commit, file)? }),
            path: folder.join(file),
            sha256: hash.filter(|hash| hash.len() == 64 && hex::decode(hash).is_ok()).map(str::to_owned),
            size: size.and_then(|size| size.parse().ok()),
            // It may be from an earlier commit.
            trusts_existing: false,
        };
        Ok((file, commit.into()))
    }

    fn address_of(&self, revision: &str, file: &str) -> Result<Url, Failure> {
        self.address(self.repository.split('/').chain(["resolve", revision]).chain(file.split('/')))
    }

    fn address<'p>(&self, parts: impl IntoIterator<Item = &'p str>) -> Result<Url, Failure> {
        let mut url = self.url.clone();
        let no_base =
            |()| Failure::new(Reason::DownloadFailed, "The hub's address must start with https:// or http://.");
        url.path_segments_mut().map_err(no_base)?.pop_if_empty().extend(parts);
        Ok(url)
    }
}
