//! Downloads one file. It resumes after a break, and gets its name only when it is whole and checked.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};
use sha2::{Digest, Sha256};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use url::Url;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::verify;

/// Tries that bring no new byte, before giving up. The kubelet then starts the fetch again, from nothing, so a
/// download that has begun holds on for about four minutes.
const FRUITLESS_TRIES: u32 = 2;
const FRUITLESS_TRIES_ONCE_BEGUN: u32 = 8;
/// It doubles with each fruitless try.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

pub struct Downloader<'a> {
    following: Client,
    same_host: Client,
    token: Option<&'a str>,
}

/// The bytes received so far.
struct Partial {
    file: File,
    length: u64,
    hasher: Sha256,
    /// Names the version of the file that these bytes came from.
    validator: Option<HeaderValue>,
}

impl<'a> Downloader<'a> {
    pub fn new(token: Option<&'a str>) -> Result<Self, Failure> {
        let client = |redirects| {
            let builder = Client::builder().user_agent(concat!("weir/", env!("CARGO_PKG_VERSION"))).redirect(redirects);
            let built = builder.connect_timeout(Duration::from_secs(10)).read_timeout(SILENCE_LIMIT).build();
            built.map_err(|error| failed("Cannot set up HTTP", error))
        };
        let same_host = redirect::Policy::custom(|attempt| match attempt.previous() {
            [first, rest @ ..] if rest.len() < 10 && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        Ok(Self { following: client(redirect::Policy::default())?, same_host: client(same_host)?, token })
    }

    pub async fn get(&self, url: &Url) -> Result<Response, Failure> {
        self.send(self.following.get(url.clone()), url).await
    }

    /// The headers from `url`'s own host, which may redirect for a renamed repository, and not from its CDN.
    pub async fn head(&self, url: &Url) -> Result<Response, Failure> {
        self.send(self.same_host.head(url.clone()), url).await
    }

    pub async fn save(&self, url: &Url, path: &Path, sha256: Option<&str>) -> Result<(), Failure> {
        if path.is_file() && verify::existing(path, sha256).await.is_ok() {
            return Ok(());
        }
        tracing::info!(url = shown(url), "downloading");
        let draft = path.with_added_extension("partial");
        tokio::fs::create_dir_all(path.parent().unwrap_or(path)).await.map_err(unwritable)?;
        let file = File::create(&draft).await.map_err(unwritable)?;
        let mut partial = Partial { file, length: 0, hasher: Sha256::new(), validator: None };
        let saved = async {
            self.receive_with_retries(url, &mut partial).await?;
            partial.file.flush().await.map_err(unwritable)?;
            sha256.map_or(Ok(()), |expected| verify::checksum(partial.hasher, expected))?;
            partial.file.sync_all().await.map_err(unwritable)?;
            tokio::fs::rename(&draft, path).await.map_err(unwritable)
        };
        saved.await.inspect_err(|_| drop(std::fs::remove_file(&draft)))
    }

    async fn receive_with_retries(&self, url: &Url, partial: &mut Partial) -> Result<(), Failure> {
        let (mut furthest, mut fruitless) = (0, 0);
        while let Err(failure) = self.receive(url, partial).await {
            fruitless = if partial.length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(partial.length);
            let tries = if furthest > 0 { FRUITLESS_TRIES_ONCE_BEGUN } else { FRUITLESS_TRIES };
            if failure.reason != Reason::DownloadFailed || fruitless == tries {
                return Err(failure);
            }
            tracing::warn!(bytes = partial.length, "trying again: {}", failure.message);
            tokio::time::sleep(RETRY_PAUSE * (1 << fruitless)).await;
        }
        Ok(())
    }

    async fn receive(&self, url: &Url, partial: &mut Partial) -> Result<(), Failure> {
        let mut request = self.following.get(url.clone());
        if let Some(validator) = partial.validator.as_ref().filter(|_| partial.length > 0) {
            request = request.header(RANGE, format!("bytes={}-", partial.length)).header(IF_RANGE, validator);
        }
        let mut response = self.send(request, url).await?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            partial.file.set_len(0).await.map_err(unwritable)?;
            partial.file.rewind().await.map_err(unwritable)?;
            (partial.length, partial.hasher) = (0, Sha256::new());
            partial.validator = response.headers().get(ETAG).or(response.headers().get(LAST_MODIFIED)).cloned();
        }
        while let Some(chunk) = response.chunk().await.map_err(|error| broken(url, error))? {
            partial.file.write_all(&chunk).await.map_err(unwritable)?;
            partial.hasher.update(&chunk);
            partial.length += chunk.len() as u64;
        }
        Ok(())
    }

    async fn send(&self, mut request: RequestBuilder, url: &Url) -> Result<Response, Failure> {
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|error| broken(url, error))?;
        let (reason, advice) = match response.status().as_u16() {
            ..=399 => return Ok(response),
            404 | 410 => (Reason::ModelNotFound, "Check model.source."),
            401 | 403 => (Reason::ModelAccessDenied, "Check model.source; a private model needs model.secretName."),
            _ => (Reason::DownloadFailed, "It will be tried again."),
        };
        Err(Failure::new(reason, format!("{} answered {}. {advice}", shown(url), response.status())))
    }
}

/// Without the user and the query, which may hold credentials.
fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

pub fn broken(url: &Url, error: reqwest::Error) -> Failure {
    failed(&format!("Cannot download {}", shown(url)), error.without_url())
}

fn unwritable(error: std::io::Error) -> Failure {
    failed("Cannot write the model to its volume", error)
}

fn failed(activity: &str, error: impl Into<anyhow::Error>) -> Failure {
    Failure::new(Reason::DownloadFailed, format!("{activity}: {:#}", error.into()))
}
