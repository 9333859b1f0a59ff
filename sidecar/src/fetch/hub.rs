//! The Hugging Face hub's addresses and checksums.

use std::path::Path;

use serde::Deserialize;
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::is_contained;

use super::download::{Downloader, broken};

pub struct Hub<'a> {
    pub downloader: Downloader<'a>,
    pub url: &'a Url,
    pub repository: &'a str,
    pub revision: &'a str,
}

#[derive(Deserialize)]
struct Listing {
    /// The commit that the revision names.
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Hub<'_> {
    pub async fn save_file(&self, file: &str, path: &Path, sha256: Option<&str>) -> Result<(), Failure> {
        self.save_at(self.revision, file, path, sha256).await
    }

    /// Saves every file from one commit, so that a push in between cannot mix two models.
    pub async fn save_repository(&self, folder: &Path) -> Result<(), Failure> {
        let route = ["api", "models"].into_iter().chain(self.repository.split('/')).chain(["revision", self.revision]);
        let url = self.address(route)?;
        let listing: Listing = self.downloader.get(&url).await?.json().await.map_err(|error| broken(&url, error))?;
        for Sibling { rfilename: file } in &listing.siblings {
            if !is_contained(file) {
                return Err(Failure::new(
                    Reason::InvalidModel,
                    format!("The hub lists the unsafe file name {file:?}."),
                ));
            }
            self.save_at(&listing.sha, file, &folder.join(file), None).await?;
        }
        Ok(())
    }

    async fn save_at(&self, revision: &str, file: &str, path: &Path, sha256: Option<&str>) -> Result<(), Failure> {
        let url = self.address(self.repository.split('/').chain(["resolve", revision]).chain(file.split('/')))?;
        let published = if sha256.is_none() { self.published_sha256(&url).await? } else { None };
        self.downloader.save(&url, path, sha256.or(published.as_deref())).await
    }

    /// A large file's tag is its SHA-256. A small file's is a shorter git hash, which is not checked.
    async fn published_sha256(&self, url: &Url) -> Result<Option<String>, Failure> {
        let response = self.downloader.head(url).await?;
        let tag = ["x-linked-etag", "etag"].into_iter().find_map(|name| response.headers().get(name)?.to_str().ok());
        let hash = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        Ok(hash.filter(|hash| hash.len() == 64 && hex::decode(hash).is_ok()).map(str::to_owned))
    }

    fn address<'p>(&self, parts: impl IntoIterator<Item = &'p str>) -> Result<Url, Failure> {
        let mut url = self.url.clone();
        let no_base =
            |()| Failure::new(Reason::DownloadFailed, "The hub's address must start with https:// or http://.");
        url.path_segments_mut().map_err(no_base)?.pop_if_empty().extend(parts);
        Ok(url)
    }
}
