//! A model in an OCI registry: an artifact whose layers are its files, or an image that has them in `/models`.

use std::net::IpAddr;
use std::ops::Range;
use std::path::Path;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use oci_client::client::{
    BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol, current_platform_resolver,
};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::manifest::{ImageIndexEntry, OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::source::{REPOSITORY_DIR, parts};

use super::login::Login;
use super::wanted::Wanted;
use crate::fetch::access::{Access, CONNECT_LIMIT, SILENCE_LIMIT, USER_AGENT};
use crate::fetch::failures::{broken, contained, failed, invalid_spec};
use crate::fetch::layers::Archive;
use crate::fetch::remote::{Listing, Opened, Origin, RemoteFile};
use crate::fetch::retry::{TryError, retry};

/// These name a layer's file, as ORAS and as ModelPack write it.
const TITLE: &str = "org.opencontainers.image.title";
const FILE_PATH: &str = "org.cncf.model.filepath";
/// ORAS marks a folder with it. It calls a plain file a tar archive too.
const UNPACK: &str = "io.deis.oras.content.unpack";

#[derive(Clone)]
struct Image {
    client: Client,
    reference: Reference,
}

struct Blob {
    image: Image,
    digest: String,
    size: u64,
}

/// With no `file`, all of the model's.
pub async fn list<'a>(
    access: &Access,
    reference: &str,
    file: Option<&str>,
    wanted: &Wanted<'_>,
) -> Result<Listing<'a>, Failure> {
    let mut reference: Reference =
        reference.parse().map_err(|error| invalid_spec(format!("Correct model.source: {error}.")))?;
    if let Some(pin) = wanted.pin {
        reference = reference.clone_with_digest(pin.into());
    }
    let (image, manifest, version) = retry(wanted.progress, async || Ok(connect(access, &reference).await?)).await?;

    let mut listing = Listing { version: Some(version), ..Listing::default() };
    let folder = wanted.cache.root.join(REPOSITORY_DIR);
    for (index, layer) in manifest.layers.iter().enumerate() {
        let path = match content(layer, manifest.layers.len() == 1) {
            _ if layer.media_type == "application/vnd.ollama.image.adapter" => {
                let message = "It is a base model with an adapter, which would be left out. Push the two merged.";
                return Err(Failure::new(Reason::InvalidModel, message));
            }
            Content::File(name) if file.is_none_or(|file| is_within(name, file)) => folder.join(contained(name)?),
            Content::Archive { prefix } => {
                let path = wanted.cache.own(&format!("layer-{index}"));
                listing.archives.push(Archive { path: path.clone(), media_type: layer.media_type.clone(), prefix });
                path
            }
            Content::File(_) | Content::Other => continue,
        };
        let unchecked = || Failure::new(Reason::InvalidModel, "A layer's digest is no SHA-256. Push the image again.");
        let sha256 = Some(layer.digest.strip_prefix("sha256:").ok_or_else(unchecked)?.into());
        let blob = Blob { image: image.clone(), digest: layer.digest.clone(), size: layer.size.unsigned_abs() };
        listing.files.push(RemoteFile {
            path,
            sha256,
            size: Some(blob.size),
            trusts_existing: false,
            origin: Box::new(blob),
        });
    }
    if let Some(file) = file.filter(|_| listing.files.is_empty()) {
        return Err(Failure::new(
            Reason::ModelNotFound,
            format!("The artifact has no file {file}. Check model.source."),
        ));
    }
    Ok(listing)
}

/// `wanted` is a file, the first part of a split one, or a folder.
fn is_within(name: &str, wanted: &str) -> bool {
    parts(wanted).iter().any(|part| part == name) || Path::new(name).starts_with(wanted)
}

#[derive(Debug, PartialEq)]
enum Content<'a> {
    File(&'a str),
    Archive { prefix: String },
    Other,
}

fn content(layer: &OciDescriptor, is_only_layer: bool) -> Content<'_> {
    let annotation = |name: &str| layer.annotations.as_ref()?.get(name).map(String::as_str);
    let kind = &layer.media_type;
    let archive = |prefix: &str| Content::Archive { prefix: prefix.into() };
    match annotation(TITLE) {
        Some(folder) if annotation(UNPACK) == Some("true") && is_only_layer && folder != "." => {
            archive(&format!("{folder}/"))
        }
        Some(_) if annotation(UNPACK) == Some("true") => archive(""),
        _ if kind.contains(".tar") && annotation(FILE_PATH).is_some() => archive(""),
        Some(name) => Content::File(name),
        None if kind.contains(".tar") => archive(if kind.contains(".image.") { "models/" } else { "" }),
        None => {
            let is_gguf = kind.contains("gguf") || kind == "application/vnd.ollama.image.model";
            annotation(FILE_PATH).or(is_gguf.then_some("model.gguf")).map_or(Content::Other, Content::File)
        }
    }
}

/// Returns the image, its manifest and that manifest's digest.
async fn connect(access: &Access, reference: &Reference) -> Result<(Image, OciImageManifest, String), Failure> {
    let login = Login::find(access, reference)?;
    let auth =
        login.as_ref().map_or(RegistryAuth::Anonymous, |it| RegistryAuth::Basic(it.user.clone(), it.password.clone()));
    let pull = async |protocol| {
        let image = Image { client: client(access, protocol)?, reference: reference.clone() };
        let pulled = image.client.pull_image_manifest(reference, &auth).await;
        let (manifest, digest) = pulled.map_err(|error| image.failure(error))?;
        Ok((image, manifest, digest))
    };
    let is_plain = login.as_ref().is_some_and(|login| login.is_plain);
    match pull(if is_plain { ClientProtocol::Http } else { ClientProtocol::Https }).await {
        // These are rustls's words for an answer in plain HTTP. No password is ever sent so unasked.
        Err(Failure { message, .. }) if message.contains("InvalidContentType") => match login {
            None if is_private(reference.registry()) => pull(ClientProtocol::Http).await,
            _ => {
                let message = format!(
                    "{0} has no TLS. To use it so, write its server as http://{0} in the Secret of model.secretName.",
                    reference.registry()
                );
                Err(Failure::new(Reason::ModelAccessDenied, message))
            }
        },
        pulled => pulled,
    }
}

/// Whether a registry is within the cluster or its own network.
fn is_private(registry: &str) -> bool {
    let host = registry.rsplit_once(':').map_or(registry, |(host, _port)| host);
    match host.parse() {
        Ok(IpAddr::V4(address)) => address.is_private() || address.is_loopback(),
        _ => host == "localhost" || host.ends_with(".svc") || host.ends_with(".local"),
    }
}

fn client(access: &Access, protocol: ClientProtocol) -> Result<Client, Failure> {
    let authority = |pem: &String| Certificate { encoding: CertificateEncoding::Pem, data: pem.clone().into_bytes() };
    // Weights are the same for every platform.
    let any_platform =
        |entries: &[ImageIndexEntry]| current_platform_resolver(entries).or(Some(entries.first()?.digest.clone()));
    let config = ClientConfig {
        protocol,
        extra_root_certificates: access.authorities.iter().map(authority).collect(),
        platform_resolver: Some(Box::new(any_platform)),
        connect_timeout: Some(CONNECT_LIMIT),
        read_timeout: Some(SILENCE_LIMIT),
        user_agent: USER_AGENT,
        https_proxy: access.proxy.clone(),
        http_proxy: access.proxy.clone(),
        no_proxy: Some(access.no_proxy.clone()),
        ..ClientConfig::default()
    };
    Client::try_from(config).map_err(|error| failed("Cannot set up HTTP", error))
}

impl Image {
    fn failure(&self, error: Error) -> Failure {
        let shown = self.reference.whole();
        let status = match &error {
            Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => 401,
            Error::ImageManifestNotFoundError(_) => 404,
            Error::ServerError { code, .. } => *code,
            Error::RegistryError { envelope, .. } => match envelope.errors.first().map(|error| &error.code) {
                Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => 401,
                Some(OciErrorCode::Toomanyrequests) => 429,
                _ => 404,
            },
            _ => 0,
        };
        match status {
            401 | 403 => {
                let advice = "Check model.source; a private one needs a docker-registry Secret in model.secretName.";
                Failure::new(Reason::ModelAccessDenied, format!("Access to {shown} is denied. {advice}"))
            }
            404 => Failure::new(Reason::ModelNotFound, format!("The registry has no {shown}. Check model.source.")),
            _ => broken(&shown, error),
        }
    }
}

impl Origin for Blob {
    fn shown(&self) -> String {
        format!("{}/{}@{}", self.image.reference.registry(), self.image.reference.repository(), self.digest)
    }

    fn open<'a>(
        &'a self,
        range: Option<Range<u64>>,
        _: Option<&'a str>,
    ) -> LocalBoxFuture<'a, Result<Opened<'a>, TryError>> {
        let Image { client, reference } = &self.image;
        let opening = async move {
            let digest = self.digest.as_str();
            let response = match range {
                Some(range) => {
                    client.pull_blob_stream_partial(reference, digest, range.start, Some(range.end - range.start)).await
                }
                None => client.pull_blob_stream(reference, digest).await.map(BlobResponse::Full),
            };
            let (is_range, stream) = match response.map_err(|error| self.image.failure(error))? {
                BlobResponse::Partial(stream) => (true, stream),
                BlobResponse::Full(stream) => (false, stream),
            };
            let bytes = stream.map_err(|error| broken(&self.shown(), error)).boxed_local();
            Ok(Opened { is_range, size: Some(self.size), validator: None, bytes })
        };
        opening.boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_layer_is_read_as_the_tool_that_pushed_it_meant() {
        let archive = |prefix: &str| Content::Archive { prefix: prefix.into() };
        for (media_type, annotations, expected) in [
            ("application/vnd.oci.image.layer.v1.tar+gzip", json!({}), archive("models/")),
            ("application/vnd.docker.image.rootfs.diff.tar.gzip", json!({}), archive("models/")),
            ("application/vnd.oci.image.layer.v1.tar", json!({TITLE: "m.gguf"}), Content::File("m.gguf")),
            ("application/vnd.oci.image.layer.v1.tar+gzip", json!({TITLE: "llm", UNPACK: "true"}), archive("llm/")),
            ("application/vnd.cncf.model.weight.v1.tar", json!({FILE_PATH: "a/b"}), archive("")),
            ("application/vnd.cncf.model.weight.v1.raw", json!({FILE_PATH: "a/b"}), Content::File("a/b")),
            ("application/vnd.ollama.image.model", json!({}), Content::File("model.gguf")),
            ("application/vnd.ollama.image.license", json!({}), Content::Other),
        ] {
            let layer = json!({"mediaType": media_type, "digest": "", "size": 1, "annotations": annotations});
            assert_eq!(content(&serde_json::from_value(layer).unwrap(), true), expected, "{media_type}");
        }
    }

    #[test]
    fn a_folder_of_an_artifact_is_its_files() {
        assert_eq!(
            ["llm/config.json", "llm", "llm2/config.json"].map(|name| is_within(name, "llm")),
            [true, true, false]
        );
    }

    #[test]
    fn only_a_registry_nearby_may_go_without_tls_unasked() {
        let hosts = ["registry.models.svc:5000", "10.0.0.7", "localhost:5000", "registry.example.com", "192.0.2.1:80"];
        assert_eq!(hosts.map(is_private), [true, true, true, false, false]);
    }
}
