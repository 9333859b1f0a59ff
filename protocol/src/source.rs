//! Where a model comes from, and where the engine then finds it.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use url::Url;

/// The folder of a source that names none.
pub const REPOSITORY_DIR: &str = "repository";
/// Beside the models on their volume, it holds what engines have compiled.
pub const KERNELS_FOLDER: &str = ".kernels";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    /// `hf://ORG/REPO[@REVISION][/FILE]`. With no file, the whole repository.
    Hub { repository: String, revision: String, file: Option<String> },
    /// `http://…` or `https://…`
    Web(Url),
    /// `s3://BUCKET/PATH`, `gs://BUCKET/PATH` or `az://CONTAINER/PATH`. The path is a file's, a folder's, or empty.
    Bucket { cloud: Cloud, bucket: String, path: String },
    /// `oci://REGISTRY/REPO[:TAG][@DIGEST][/FILE]`. With no file, all of the model's.
    Image { reference: String, file: Option<String> },
    /// `pvc://CLAIM/PATH`
    Claim { claim: String, path: String },
    /// `file:///PATH`, in the engine's image or one of the pod's volumes.
    File(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("a model source starts with hf://, s3://, gs://, az://, oci://, https://, http://, pvc:// or file://")]
    Scheme,
    #[error("write this model source as {0}, with no empty, `.` or `..` part")]
    Form(&'static str),
    #[error("the model source is no URL: {0}")]
    Url(#[from] url::ParseError),
}

/// Whether `path`, joined to a folder, stays inside it.
pub fn is_contained(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains(char::is_control))
}

/// A hash of all that says which bytes are wanted. It names stored caches, so it must be the same in every release.
pub fn identity(source: &str, sha256: Option<&str>) -> String {
    hex::encode(Sha256::digest(format!("{source}\n{}", sha256.unwrap_or_default())))
}

impl FromStr for ModelSource {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, SourceError> {
        let (scheme, rest) = text.split_once("://").ok_or(SourceError::Scheme)?;
        let rest = rest.trim_end_matches('/');
        match scheme {
            "hf" => parse_hub(rest).ok_or(SourceError::Form("hf://ORG/REPO[@REVISION][/FILE]")),
            "http" | "https" => {
                let url = text.parse()?;
                Ok(hub_page(&url).unwrap_or(Self::Web(url)))
            }
            "s3" => parse_bucket(Cloud::Amazon, rest).ok_or(SourceError::Form("s3://BUCKET/PATH")),
            "gs" => parse_bucket(Cloud::Google, rest).ok_or(SourceError::Form("gs://BUCKET/PATH")),
            "az" => parse_bucket(Cloud::Azure, rest).ok_or(SourceError::Form("az://CONTAINER/PATH")),
            "oci" => parse_image(rest).ok_or(SourceError::Form("oci://REGISTRY/REPO:TAG[/FILE]")),
            "pvc" => match rest.split_once('/') {
                Some((claim, path)) if is_contained(rest) => Ok(Self::Claim { claim: claim.into(), path: path.into() }),
                _ => Err(SourceError::Form("pvc://CLAIM/PATH")),
            },
            "file" if rest.strip_prefix('/').is_some_and(is_contained) => Ok(Self::File(rest.into())),
            "file" => Err(SourceError::Form("file:///PATH")),
            _ => Err(SourceError::Scheme),
        }
    }
}

fn parse_hub(text: &str) -> Option<ModelSource> {
    let mut parts = text.splitn(3, '/');
    let (owner, name, file) = (parts.next()?, parts.next()?, parts.next());
    let (name, revision) = name.split_once('@').unwrap_or((name, "main"));
    // A revision such as refs/pr/1 is written refs%2Fpr%2F1, as in the hub's own URLs.
    let revision = percent_decode_str(revision).decode_utf8().ok()?;
    [owner, name, &revision].into_iter().chain(file).all(is_contained).then(|| ModelSource::Hub {
        repository: format!("{owner}/{name}"),
        revision: revision.to_string(),
        file: file.map(str::to_owned),
    })
}

fn parse_bucket(cloud: Cloud, text: &str) -> Option<ModelSource> {
    let (bucket, path) = text.split_once('/').unwrap_or((text, ""));
    is_contained(text).then(|| ModelSource::Bucket { cloud, bucket: bucket.into(), path: path.into() })
}

fn parse_image(text: &str) -> Option<ModelSource> {
    let repository_at = text.find('/')?;
    // A repository's name has slashes of its own, so a file can follow only a tag or a digest.
    let version_at = text[repository_at..].find([':', '@']).map(|at| repository_at + at);
    let file_at = version_at.and_then(|at| Some(at + text[at..].find('/')?));
    let (reference, file) = file_at.map_or((text, None), |at| (&text[..at], Some(text[at + 1..].into())));
    is_contained(text).then(|| ModelSource::Image { reference: reference.into(), file })
}

/// What a page on the hub shows. Its address, copied from a browser, would download only the page.
fn hub_page(url: &Url) -> Option<ModelSource> {
    let is_hub = matches!(url.host_str()?, "huggingface.co" | "www.huggingface.co" | "hf.co");
    let parts: Vec<_> = url.path().trim_matches('/').splitn(5, '/').collect();
    let source = match parts[..] {
        [owner, name] => format!("{owner}/{name}"),
        [owner, name, "tree", revision] => format!("{owner}/{name}@{revision}"),
        [owner, name, "blob", revision, file] => {
            format!("{owner}/{name}@{revision}/{}", percent_decode_str(file).decode_utf8().ok()?)
        }
        _ => return None,
    };
    parse_hub(&source).filter(|_| is_hub)
}

/// The files of a GGUF that is split as llama.cpp splits one, in order. Any other name is its own only part.
pub fn parts(name: &str) -> Vec<String> {
    let split = || {
        let (numbered, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, number) = numbered.rsplit_once('-')?;
        let is_number = |digits: &str| digits.len() == 5 && digits.bytes().all(|byte| byte.is_ascii_digit());
        let last: u32 = count.parse().ok().filter(|&last| last > 0 && is_number(count) && is_number(number))?;
        Some((1..=last).map(|number| format!("{stem}-{number:05}-of-{count}.gguf")).collect())
    };
    split().unwrap_or_else(|| vec![name.into()])
}

impl ModelSource {
    /// The model's file or folder, given the volume that downloads go to or the claim is mounted on.
    pub fn local_path(&self, volume: &Path) -> PathBuf {
        match self {
            Self::Hub { file: Some(path), .. } | Self::Claim { path, .. } => volume.join(path),
            Self::Bucket { path, .. } if !path.is_empty() => volume.join(path.rsplit('/').next().unwrap_or(path)),
            Self::Image { file: Some(file), .. } => volume.join(REPOSITORY_DIR).join(file),
            Self::Hub { .. } | Self::Bucket { .. } | Self::Image { .. } => volume.join(REPOSITORY_DIR),
            Self::Web(url) => {
                let name =
                    url.path_segments().and_then(|mut parts| parts.next_back()).filter(|name| is_contained(name));
                volume.join(name.unwrap_or("model"))
            }
            Self::File(path) => path.clone(),
        }
    }

    /// The same, for an engine that reads one GGUF file. Where an image's file is not named, the fetch links it here.
    pub fn gguf_path(&self, volume: &Path) -> PathBuf {
        match self {
            Self::Image { file: None, .. } => volume.join("model.gguf"),
            _ => self.local_path(volume),
        }
    }

    pub fn is_download(&self) -> bool {
        !matches!(self, Self::Claim { .. } | Self::File(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_local_path() {
        for (source, path) in [
            ("hf://org/repo/q4/model.gguf", "/v/q4/model.gguf"),
            ("hf://org/repo@v1/", "/v/repository"),
            ("https://example.com/a/model.gguf?download=true", "/v/model.gguf"),
            ("http://example.com/", "/v/model"),
            ("s3://bucket/llm/model.gguf", "/v/model.gguf"),
            ("gs://bucket/llm/", "/v/llm"),
            ("az://container", "/v/repository"),
            ("oci://host:5000/org/llm", "/v/repository"),
            ("oci://host:5000/org/llm:v1/q4/model.gguf", "/v/repository/q4/model.gguf"),
            ("oci://host/llm@sha256:ab/model.gguf", "/v/repository/model.gguf"),
            ("pvc://models/llm/model.gguf", "/v/llm/model.gguf"),
            ("file:///opt/model.gguf", "/opt/model.gguf"),
        ] {
            assert_eq!(source.parse::<ModelSource>().unwrap().local_path(Path::new("/v")), Path::new(path));
        }
    }

    #[test]
    fn a_revision_may_hold_escaped_slashes() {
        let expected =
            ModelSource::Hub { repository: "o/r".into(), revision: "refs/pr/1".into(), file: Some("m".into()) };
        assert_eq!("hf://o/r@refs%2Fpr%2F1/m".parse(), Ok(expected));
    }

    #[test]
    fn the_address_of_a_hub_page_means_what_the_page_shows() {
        for (page, meant) in [
            ("https://huggingface.co/o/r/blob/v1/q4/a%20b.gguf?download=true", "hf://o/r@v1/q4/a b.gguf"),
            ("https://hf.co/o/r/tree/refs%2Fpr%2F1", "hf://o/r@refs%2Fpr%2F1"),
            ("https://huggingface.co/o/r/", "hf://o/r"),
        ] {
            assert_eq!(page.parse::<ModelSource>(), meant.parse());
        }
        for download in ["https://huggingface.co/o/r/resolve/main/m.gguf", "https://example.com/o/r/blob/main/m.gguf"] {
            assert!(matches!(download.parse(), Ok(ModelSource::Web(_))));
        }
    }

    #[test]
    fn a_split_model_has_all_its_parts() {
        assert_eq!(parts("q/m-00002-of-00002.gguf"), ["q/m-00001-of-00002.gguf", "q/m-00002-of-00002.gguf"]);
        for whole in ["m.gguf", "best-of-3.gguf", "m-00001-of-00000.gguf", "m-00001-of-00002.safetensors"] {
            assert_eq!(parts(whole), [whole]);
        }
    }

    #[test]
    fn the_identity_that_stored_caches_hold_stays_the_same() {
        assert_eq!(
            identity("hf://o/r/m.gguf", None),
            "75a62343fad3c11d6f85bae0c11a16a1f4e693c514dba816e88db433b152a168"
        );
        assert_eq!(
            identity("hf://o/r/m.gguf", Some("ab")),
            "8e3d9ad1972bfa784f025870f028ce3991f27e4b2c904e1d6abc37326683df42"
        );
    }

    #[test]
    fn incomplete_and_escaping_sources_are_refused() {
        for source in [
            "ftp://b/m",
            "s3://",
            "s3://b/../m",
            "oci://host",
            "m.gguf",
            "hf://org",
            "hf://o/r@/m",
            "hf://o/r/../m",
            "pvc://c",
            "pvc://c//etc",
            "file://m",
            "http://",
        ] {
            assert!(source.parse::<ModelSource>().is_err(), "{source}");
        }
    }
}
