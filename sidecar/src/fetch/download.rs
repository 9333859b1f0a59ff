//! Brings one source into one folder, unless it is there already.

use std::collections::BTreeSet;
use std::path::PathBuf;

use tokio::sync::watch;
use weir_protocol::download::{Download, MAX_PIN_BYTES, Pause};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::{ModelSource, REPOSITORY_DIR};

use super::access::Access;
use super::cache::Cache;
use super::failures::{failed, unwritable};
use super::http::Http;
use super::remote::Listing;
use super::sources::{Wanted, bucket, hub, registry, web};
use super::transfer::Transfer;
use super::verify;

const MOVED: &str = "The source no longer has the version that this revision's other pods got. \
    Put that back, or move all pods to the new one with `kubectl rollout restart` on the Deployment.";
const MOVED_SINCE_CACHED: &str = "The cache lacks some files, and the source has changed since it was filled. \
    Give the new version a source of its own, or remove the model's folder from model.cacheClaim.";

pub struct Job<'a> {
    pub source: &'a ModelSource,
    pub cache: &'a Cache<'a>,
    pub sha256: Option<&'a str>,
    pub requires_gguf: bool,
    pub prefers_safetensors: bool,
    /// Without this file, nothing is downloaded.
    pub required_file: Option<&'a str>,
    /// The version to get. Without it, the latest.
    pub pin: Option<String>,
    pub connections: usize,
    pub progress: &'a watch::Sender<Download>,
}

impl Job<'_> {
    /// Returns the version that the folder holds.
    pub async fn run(&self, access: &Access) -> Result<Option<String>, Failure> {
        let is_there = || {
            self.cache.is_complete(self.prefers_safetensors) && (self.pin.is_none() || self.pin == self.cache.version())
        };
        if !is_there() {
            let _lock = self.cache.lock(|| self.progress.send_modify(|it| it.pause = Some(Pause::OtherPod))).await?;
            if !is_there() {
                self.progress.send_replace(Download::default());
                self.download(access).await?;
            }
        }
        Ok(self.cache.version())
    }

    async fn download(&self, access: &Access) -> Result<(), Failure> {
        let http = Http::new(access)?;
        let mut listing = self.list(access, &http).await?;
        if let Some((first, sha256)) = listing.files.first_mut().zip(self.sha256).filter(|_| !self.is_image()) {
            first.sha256 = Some(sha256.into());
        }
        let Listing { files, archives, version, is_trimmed } = listing;
        version.as_deref().map_or(Ok(()), |version| self.check_pin(version))?;
        // Other pods may be loading what is here.
        if version.as_ref().zip(self.cache.version()).is_some_and(|(listed, cached)| *listed != cached)
            && self.pin.is_none()
        {
            return Err(Failure::new(Reason::ModelNotFound, MOVED_SINCE_CACHED));
        }
        if archives.is_empty() {
            self.check_required(files.iter().map(|file| &file.path))?;
        }
        let first_sha256 =
            Transfer::new(self.cache, self.progress, &files, self.connections).run(version.is_none()).await?;
        let version = version.or(first_sha256).filter(|version| version.len() <= MAX_PIN_BYTES);

        let mut paths: BTreeSet<_> = files.iter().map(|file| file.path.clone()).collect();
        let checks_format = self.requires_gguf && !self.is_image();
        let checked = version.as_deref().map_or(Ok(()), |version| self.check_pin(version));
        // It may be a passing error page, which the next try must not find and keep.
        if let Err(failure) =
            checked.and_then(|()| paths.iter().filter(|_| checks_format).try_for_each(|it| verify::gguf(it)))
        {
            paths.iter().for_each(|path| drop(std::fs::remove_file(path)));
            return Err(failure);
        }
        for archive in archives {
            let folder = self.cache.root.join(REPOSITORY_DIR);
            let unpacking = tokio::task::spawn_blocking(move || archive.unpack(&folder, &mut paths).map(|()| paths));
            paths = unpacking.await.map_err(|error| failed("Cannot unpack a layer", error))??;
        }
        if paths.is_empty() {
            let message = "The source holds no model. An image must have its files in /models.";
            return Err(Failure::new(Reason::ModelNotFound, message));
        }
        self.check_required(&paths)?;
        self.cache.mark_complete(&paths, version, is_trimmed).map_err(unwritable)
    }

    async fn list<'a>(&self, access: &'a Access, http: &'a Http<'a>) -> Result<Listing<'a>, Failure> {
        // Other pods may be running on the files of an earlier download, so what is added to those is of their version.
        let pin = self.pin.clone().or(self.cache.version());
        let wanted = Wanted {
            path: &self.source.local_path(self.cache.root),
            cache: self.cache,
            pin: pin.as_deref(),
            is_one_file: self.requires_gguf || self.sha256.is_some(),
            prefers_safetensors: self.prefers_safetensors,
            progress: self.progress,
        };
        let listed = match self.source {
            ModelSource::Hub { repository, revision, file } => {
                hub::list(http, &access.hub_url, repository, revision, file.as_deref(), &wanted).await
            }
            ModelSource::Web(url) => Ok(web::list(http, url, &wanted)),
            ModelSource::Bucket { cloud, bucket, path } => bucket::list(access, *cloud, bucket, path, &wanted).await,
            ModelSource::Image { reference, file } => registry::list(access, reference, file.as_deref(), &wanted).await,
            ModelSource::Claim { .. } | ModelSource::File(_) => Ok(Listing::default()),
        };
        listed.map_err(|failure| match failure.reason {
            Reason::ModelNotFound if self.pin.is_some() => Failure::new(Reason::ModelNotFound, MOVED),
            _ => failure,
        })
    }

    fn check_pin(&self, version: &str) -> Result<(), Failure> {
        if self.pin.as_ref().is_none_or(|pin| pin == version) {
            Ok(())
        } else {
            Err(Failure::new(Reason::ModelNotFound, MOVED))
        }
    }

    fn check_required<'p>(&self, paths: impl IntoIterator<Item = &'p PathBuf>) -> Result<(), Failure> {
        let Some(name) = self.required_file else { return Ok(()) };
        let wanted = self.source.local_path(self.cache.root).join(name);
        let missing = || {
            Failure::new(Reason::InvalidModel, format!("Its source has no {name}. Name the folder that holds that."))
        };
        paths.into_iter().find(|path| **path == wanted).map(drop).ok_or_else(missing)
    }

    fn is_image(&self) -> bool {
        matches!(self.source, ModelSource::Image { .. })
    }
}
