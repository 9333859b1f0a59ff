//! A file or a folder in a bucket of S3, Google Cloud Storage or Azure.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore};
use sha2::{Digest, Sha256};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::{Cloud, parts};
use weir_protocol::text::one_line;

use super::stores;
use super::wanted::Wanted;
use crate::fetch::access::Access;
use crate::fetch::failures::{broken, contained, invalid_spec};
use crate::fetch::remote::{Listing, Opened, Origin, RemoteFile};
use crate::fetch::retry::{TryError, retry};
use crate::fetch::weights::keep_safetensors;

const MAX_FILES: usize = 10_000;

#[derive(Clone)]
struct Bucket {
    store: Rc<dyn ObjectStore>,
    cloud: Cloud,
    name: Rc<str>,
}

struct Object {
    bucket: Bucket,
    meta: ObjectMeta,
    /// Asking for one needs a right of its own, so it is named only if it is not the latest.
    old_version: Option<String>,
}

/// `path` is a file's, or else a folder's.
pub async fn list<'a>(
    access: &Access,
    cloud: Cloud,
    name: &str,
    path: &str,
    wanted: &Wanted<'_>,
) -> Result<Listing<'a>, Failure> {
    let store = stores::open(access, cloud, name).map_err(|error| {
        let (advice, cause) = (stores::credentials_advice(cloud), one_line(&error.to_string(), 200));
        Failure::new(Reason::ModelAccessDenied, format!("Put {advice} in the Secret of model.secretName. {cause}"))
    })?;
    let bucket = Bucket { store, cloud, name: name.into() };
    // Who may not list a bucket is told that a missing file is forbidden.
    let not_a_file = match bucket.file(path, wanted).await {
        Ok(listing) => return Ok(listing),
        Err(failure) if matches!(failure.reason, Reason::ModelNotFound | Reason::ModelAccessDenied) => failure,
        Err(failure) => return Err(failure),
    };
    let listing = bucket.folder(path, wanted).await?;
    if listing.files.is_empty() {
        return Err(not_a_file);
    } else if wanted.is_one_file {
        return Err(invalid_spec("model.source is a folder. Add the name of one file to it, such as /model.gguf."));
    }
    Ok(listing)
}

impl Bucket {
    async fn file<'a>(&self, path: &str, wanted: &Wanted<'_>) -> Result<Listing<'a>, Failure> {
        let mut objects = Vec::new();
        for (part, local) in parts(path).iter().zip(parts(&wanted.path.to_string_lossy())) {
            objects.push((PathBuf::from(local), self.object(part, None, wanted).await?));
        }
        // A pin of one file ends with its id, by which a bucket with versions still has it.
        let pinned = wanted.pin.and_then(|pin| pin.split_once(' '));
        if let (Some((digest, id)), [(_, object)]) = (pinned, &mut objects[..])
            && digest_of([&object.meta]) != digest
        {
            *object = self.object(path, Some(id), wanted).await?;
        }
        let digest = digest_of(objects.iter().map(|(_, object)| &object.meta));
        let version = match (&objects[..], wanted.pin) {
            (_, Some(pin)) if pin.split(' ').next() == Some(&digest) => pin.into(),
            ([(_, Object { meta: ObjectMeta { version: Some(id), .. }, .. })], _) => format!("{digest} {id}"),
            _ => digest,
        };
        Ok(Listing {
            files: objects.into_iter().map(remote_file).collect(),
            version: Some(version),
            ..Listing::default()
        })
    }

    async fn object(&self, path: &str, old_version: Option<&str>, wanted: &Wanted<'_>) -> Result<Object, Failure> {
        let missing = || self.failure(path, Error::NotFound { path: path.into(), source: "".into() });
        let key = Key::parse(path).ok().filter(|_| !path.is_empty()).ok_or_else(missing)?;
        let options = GetOptions { head: true, version: old_version.map(Into::into), ..GetOptions::default() };
        let head =
            async || Ok(self.store.get_opts(&key, options.clone()).await.map_err(|it| self.failure(path, it))?);
        let meta = retry(wanted.progress, head).await?.meta;
        // Some servers answer for a folder as for an empty file.
        if meta.size == 0 {
            return Err(missing());
        }
        Ok(Object { bucket: self.clone(), meta, old_version: options.version })
    }

    async fn folder<'a>(&self, path: &str, wanted: &Wanted<'_>) -> Result<Listing<'a>, Failure> {
        let prefix = Key::parse(path).map_err(|error| self.failure(path, error.into()))?;
        let list = async || {
            let listed = self.store.list(Some(&prefix)).take(MAX_FILES + 1).try_collect::<Vec<_>>().await;
            Ok(listed.map_err(|error| self.failure(path, error))?)
        };
        let listed = retry(wanted.progress, list).await?;
        if listed.len() > MAX_FILES {
            return Err(invalid_spec(format!(
                "model.source holds more than {MAX_FILES} files. Name the model's own folder."
            )));
        }
        let name = |meta: &ObjectMeta| {
            meta.location.as_ref().get(path.len()..).unwrap_or_default().trim_start_matches('/').to_owned()
        };
        // Consoles mark a folder with an empty object of its name.
        let is_folder = |meta: &ObjectMeta| {
            let holds =
                |other: &ObjectMeta| other.location != meta.location && other.location.prefix_matches(&meta.location);
            meta.size == 0 && (name(meta).is_empty() || listed.iter().any(holds))
        };
        let mut named: Vec<_> =
            listed.iter().filter(|meta| !is_folder(meta)).map(|meta| (name(meta), meta.clone())).collect();
        named.sort_by(|one, other| one.0.cmp(&other.0));
        let version = Some(digest_of(named.iter().filter(|(name, _)| !name.ends_with(".md")).map(|(_, meta)| meta)));
        let is_trimmed = wanted.prefers_safetensors && keep_safetensors(&mut named, |(name, _)| name);
        let mut files = Vec::new();
        for (name, meta) in named {
            files.push(remote_file((
                wanted.path.join(contained(&name)?),
                Object { bucket: self.clone(), meta, old_version: None },
            )));
        }
        Ok(Listing { files, version, is_trimmed, ..Listing::default() })
    }

    fn shown(&self, path: &str) -> String {
        format!("{}/{}", self.name, one_line(path, 200))
    }

    /// A refusal's own words may quote the key's id and the request's signature.
    fn failure(&self, path: &str, error: Error) -> Failure {
        let (shown, advice) = (self.shown(path), stores::credentials_advice(self.cloud));
        let advice = format!(
            "Put {advice} in the Secret of model.secretName, or give pod.serviceAccountName an identity that may list and read it."
        );
        // Not every cloud's client sorts the errors of a listing.
        let has_status = |status: &str| error.to_string().contains(&format!("status code: {status}"));
        let is_denied = matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. });
        if matches!(error, Error::NotFound { .. }) || has_status("404") {
            Failure::new(Reason::ModelNotFound, format!("There is no file or folder {shown}. Check model.source."))
        } else if is_denied || has_status("401") || has_status("403") {
            Failure::new(Reason::ModelAccessDenied, format!("Access to {shown} is denied. {advice}"))
        } else if matches!(error, Error::Precondition { .. }) {
            Failure::new(
                Reason::DownloadFailed,
                format!("{shown} changed during its download. It will be tried again."),
            )
        } else {
            let failure = broken(&shown, error);
            Failure::new(failure.reason, format!("{} If it is no fault of the network: {advice}", failure.message))
        }
    }
}

fn digest_of<'a>(objects: impl IntoIterator<Item = &'a ObjectMeta>) -> String {
    let mut hasher = Sha256::new();
    for ObjectMeta { location, size, e_tag, .. } in objects {
        hasher.update(format!("{location} {size} {e_tag:?}\n"));
    }
    hex::encode(&hasher.finalize()[..16])
}

fn remote_file<'a>((path, object): (PathBuf, Object)) -> RemoteFile<'a> {
    RemoteFile { path, sha256: None, size: Some(object.meta.size), trusts_existing: false, origin: Box::new(object) }
}

impl Origin for Object {
    fn shown(&self) -> String {
        self.bucket.shown(self.meta.location.as_ref())
    }

    fn open<'a>(
        &'a self,
        range: Option<Range<u64>>,
        _: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<Opened<'a>, TryError>> {
        let Self { bucket, meta, old_version } = self;
        let failure = |error| bucket.failure(meta.location.as_ref(), error);
        let options = GetOptions {
            range: range.map(Into::into),
            if_match: meta.e_tag.clone(),
            version: old_version.clone(),
            ..GetOptions::default()
        };
        let opening = async move {
            let got = bucket.store.get_opts(&meta.location, options).await.map_err(|error| match error {
                // Only a new listing can help.
                Error::Precondition { .. } => TryError::permanent(failure(error)),
                error => failure(error).into(),
            })?;
            let bytes = got.into_stream().map_err(failure).boxed_local();
            Ok(Opened { is_range: true, size: Some(meta.size), validator: Some(digest_of([meta])), bytes })
        };
        opening.boxed_local()
    }
}
