//! Asks the Hugging Face hub which files a model has, where they are, and their checksums.

use std::path::Path;

use http_body_util::{BodyExt, Limited};
use serde::Deserialize;
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::is_contained;
use weir_protocol::text::one_line;

use crate::fetch::failures::failed;
use crate::fetch::http::Http;
use crate::fetch::transfer::RemoteFile;

const MAX_LISTING_BYTES: usize = 16 << 20;

pub struct Hub<'a> {
    pub http: &'a Http<'a>,
    pub url: &'a Url,
    pub repository: &'a str,
    /// It becomes a commit as soon as the hub names one, so that a push in between cannot mix two models.
    pub revision: String,
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl Hub<'_> {
    /// Every file of the repository, to be saved in `folder`.
    pub async fn repository_files(&mut self, folder: &Path) -> Result<Vec<RemoteFile>, Failure> {
        let names = self.list().await?;
        self.files(&names, folder).await
    }

    /// The named files, to be saved in `folder`.
    pub async fn files(&mut self, names: &[String], folder: &Path) -> Result<Vec<RemoteFile>, Failure> {
        let mut files = Vec::new();
        for name in names {
            files.push(self.describe(name, folder).await?);
        }
        Ok(files)
    }

    async fn list(&mut self) -> Result<Vec<String>, Failure> {
        let route = ["api", "models"].into_iter().chain(self.repository.split('/')).chain(["revision", &self.revision]);
        let url = self.address(route)?;
        let unreadable = |error| failed("Cannot read the hub's list of files", error);
        let body = self.http.retry(async || {
            let body = reqwest::Body::from(self.http.send(self.http.get(&url), &url).await?);
            Ok(Limited::new(body, MAX_LISTING_BYTES)
                .collect()
                .await
                .map_err(anyhow::Error::from_boxed)
                .map_err(unreadable)?)
        });
        let listing: Listing = serde_json::from_slice(&body.await?.to_bytes()).map_err(|it| unreadable(it.into()))?;
        self.revision = listing.sha;
        let contained = |Sibling { rfilename: file }| {
            let message = format!("The hub lists the unsafe file name {:?}. Use another source.", one_line(&file, 200));
            is_contained(&file).then_some(file).ok_or(Failure::new(Reason::InvalidModel, message))
        };
        listing.siblings.into_iter().map(contained).collect()
    }

    /// A large file's tag is its SHA-256. A small file's is a shorter git hash, which is not checked.
    async fn describe(&mut self, file: &str, folder: &Path) -> Result<RemoteFile, Failure> {
        let url = self.address_of(file)?;
        let response = self.http.retry(async || self.http.send(self.http.head(&url), &url).await).await?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        let hash = header("x-linked-etag").or(header("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let size = header("x-linked-size").or(header("content-length").filter(|_| response.status().is_success()));
        self.revision = header("x-repo-commit").unwrap_or(&self.revision).into();
        Ok(RemoteFile {
            url: self.address_of(file)?,
            path: folder.join(file),
            sha256: hash.filter(|hash| hash.len() == 64 && hex::decode(hash).is_ok()).map(str::to_owned),
            size: size.and_then(|size| size.parse().ok()),
            // It may be from an earlier commit.
            trusts_existing: false,
        })
    }

    fn address_of(&self, file: &str) -> Result<Url, Failure> {
        self.address(self.repository.split('/').chain(["resolve", &self.revision]).chain(file.split('/')))
    }

    fn address<'p>(&self, parts: impl IntoIterator<Item = &'p str>) -> Result<Url, Failure> {
        let mut url = self.url.clone();
        let no_base =
            |()| Failure::new(Reason::DownloadFailed, "The hub's address must start with https:// or http://.");
        url.path_segments_mut().map_err(no_base)?.pop_if_empty().extend(parts);
        Ok(url)
    }
}
