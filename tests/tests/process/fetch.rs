//! `weir-sidecar fetch` against the mirror.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use weir_protocol::download::{Download, PIN_PREFIX, Pause, UNPINNED};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_testkit::authority::Authority;

use crate::harness::{PATIENCE, Process, command, http, text};
use crate::support::eventually;

struct Hub {
    mirror: Process,
    served: TempDir,
    model: Vec<u8>,
}

struct Fetched {
    folder: TempDir,
    failure: Option<Failure>,
    pin: Option<String>,
}

impl Hub {
    async fn start() -> Self {
        Self::with(300_000, &[]).await
    }

    /// `files` are small ones beside the model.
    async fn with(model_bytes: u32, files: &[&str]) -> Self {
        let served = tempfile::tempdir().unwrap();
        files.iter().for_each(|name| fs::write(served.path().join(name), name).unwrap());
        let model: Vec<u8> =
            b"GGUF".iter().copied().chain((0..model_bytes).map(|number| (number % 251) as u8)).collect();
        fs::write(served.path().join("model.gguf"), &model).unwrap();
        fs::write(served.path().join("a page#1.html"), "<html>").unwrap();
        for part in ["split-00001-of-00002.gguf", "split-00002-of-00002.gguf", "lone-00001-of-00002.gguf"] {
            fs::write(served.path().join(part), format!("GGUF {part}")).unwrap();
        }
        let mirror =
            Process::start(command("weir-testkit", "mirror --listen 127.0.0.1:0 --folder").arg(served.path()), 1).await;
        Self { mirror, served, model }
    }

    async fn fetch(&self, source: &str, flags: &[&str]) -> Fetched {
        let (folder, log) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let volume = if source.starts_with("pvc") { self.served.path() } else { folder.path() };
        let mut fetch = self.command(source, volume);
        let succeeded =
            fetch.args(flags).arg("--termination-log").arg(log.path()).output().await.unwrap().status.success();
        let message = fs::read_to_string(log.path()).unwrap();
        let failure = Failure::parse(&message);
        assert_eq!(succeeded, failure.is_none());
        Fetched { folder, failure, pin: message.strip_prefix(PIN_PREFIX).map(Into::into) }
    }

    async fn fetch_pinned(&self, source: &str, pin: &str) -> Fetched {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, pin).unwrap();
        self.fetch(source, &["--pin-file", file.path().to_str().unwrap()]).await
    }

    fn command(&self, source: &str, volume: &Path) -> Command {
        let mut fetch = command("weir-sidecar", &format!("fetch --hub-url {}/", self.mirror.url("mirror")));
        fetch.args(["--source", source]).arg("--model-dir").arg(volume).env("NO_PROXY", "*");
        fetch
    }

    async fn sent(&self, repository: &str) -> usize {
        text(http().get(self.web(&format!("sent/{repository}")))).await.parse().unwrap()
    }

    fn web(&self, path: &str) -> String {
        format!("{}/{path}", self.mirror.url("mirror"))
    }
}

impl Fetched {
    fn path(&self, name: &str) -> PathBuf {
        assert_eq!(self.failure, None);
        self.folder.path().join(name)
    }
}

#[tokio::test]
async fn a_download_arrives_whole_from_the_hub_or_a_url_even_when_it_breaks() {
    let hub = Hub::start().await;
    let sha256 = hex::encode_upper(Sha256::digest(&hub.model));
    for (source, flags) in [
        ("hf://org/repo/model.gguf", &["--require-gguf"][..]),
        ("hf://org/repo@refs%2Fpr%2F1/model.gguf", &[]),
        ("hf://private/repo/model.gguf", &["--token", "secret\n"]),
        ("hf://private/repo/model.gguf", &["--token", "\u{feff}secret\r\n"]),
        ("hf://flaky/repo/model.gguf", &[]),
        ("hf://limited/repo/model.gguf", &[]),
        ("hf://delegating/repo/model.gguf", &["--token", "secret"]),
        ("https://huggingface.co/org/repo/blob/main/model.gguf", &[]),
        (&hub.web("org/repo/resolve/main/model.gguf?download=true"), &["--sha256", &sha256]),
    ] {
        assert!(fs::read(hub.fetch(source, flags).await.path("model.gguf")).unwrap() == hub.model, "{source}");
    }
}

#[tokio::test]
async fn a_large_file_is_put_together_from_ranges_which_may_break() {
    let hub = Hub::with(9 << 20, &[]).await;
    for source in [
        "hf://huge/repo/model.gguf".into(),
        "hf://flaky/repo/model.gguf".into(),
        hub.web("huge/b/resolve/main/model.gguf"),
    ] {
        assert!(fs::read(hub.fetch(&source, &[]).await.path("model.gguf")).unwrap() == hub.model, "{source}");
    }
    assert!(hub.sent("huge/repo").await < hub.model.len() + 100);
}

#[tokio::test]
async fn a_pin_gives_the_same_bytes_after_the_branch_has_moved_or_else_fails() {
    let hub = Hub::start().await;
    let source = "hf://moving/repo/model.gguf";
    let content = |fetched: &Fetched| fs::read_to_string(fetched.path("model.gguf")).unwrap();
    let first = hub.fetch_pinned(source, UNPINNED).await;
    assert_ne!(content(&hub.fetch_pinned(source, UNPINNED).await), content(&first));
    let pinned = hub.fetch_pinned(source, first.pin.as_ref().unwrap()).await;
    assert_eq!((content(&pinned), &pinned.pin), (content(&first), &first.pin));

    // A plain URL has no earlier versions.
    let url = hub.web("moving/repo/resolve/main/model.gguf");
    let pin = hub.fetch_pinned(&url, UNPINNED).await.pin.unwrap();
    assert_eq!(pin, hex::encode(Sha256::digest("commit4")), "commit3 came as a range of commit2");
    let moved = hub.fetch_pinned(&url, &pin).await;
    assert!(moved.failure.unwrap().message.contains("kubectl rollout restart"));
    assert!(!moved.folder.path().join("model.gguf").exists());
}

#[tokio::test]
async fn weights_that_are_there_twice_come_once_unless_another_engine_needs_the_rest() {
    let (hub, cache) = (Hub::with(10, &["model.safetensors", "pytorch_model.bin"]).await, tempfile::tempdir().unwrap());
    for (flags, expected) in [(&["--prefer-safetensors"][..], [true, false]), (&[], [true, true])] {
        assert!(hub.command("hf://org/repo", cache.path()).args(flags).status().await.unwrap().success());
        let is_there = |name| cache.path().join("repository").join(name).exists();
        assert_eq!(["model.safetensors", "pytorch_model.bin"].map(is_there), expected);
    }
}

#[tokio::test]
async fn a_gated_repository_says_to_accept_its_licence() {
    let hub = Hub::start().await;
    for flags in [&[][..], &["--token", "secret"]] {
        let failure = hub.fetch("hf://gated/repo/model.gguf", flags).await.failure.unwrap();
        assert!(
            failure.reason == Reason::ModelAccessDenied && failure.message.contains("accept its licence"),
            "{failure}"
        );
    }
}

#[tokio::test]
async fn a_proxy_gets_its_password_and_no_failure_shows_it() {
    let hub = Hub::start().await;
    let proxy = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let mut fetch = hub.command("hf://org/repo/model.gguf", folder.path());
    fetch.env("NO_PROXY", "").env("WEIR_PROXY", format!("http://me:hunter2@{}\n", proxy.local_addr().unwrap()));
    let read_request = async {
        let mut head = vec![0; 4096];
        let length = proxy.accept().await.unwrap().0.read(&mut head).await.unwrap();
        drop(proxy);
        String::from_utf8_lossy(&head[..length]).into_owned()
    };
    let (output, request) = tokio::join!(fetch.output(), tokio::time::timeout(PATIENCE, read_request));
    assert!(request.unwrap().contains("Basic bWU6aHVudGVyMg=="));
    let log = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(log.contains("DownloadFailed") && !log.contains("hunter2"), "{log}");

    let malformed = hub.fetch("hf://org/repo/model.gguf", &["--proxy", "http://me:hunter2@host:port"]).await;
    assert!(malformed.failure.is_some_and(|it| it.message.contains("proxy") && !it.message.contains("hunter2")));
}

/// Returns the URL of a tiny model.
async fn serve_over_tls(authority: &Authority) -> String {
    let issued = authority.issue("127.0.0.1").unwrap();
    let chain = vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap();
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/model.gguf", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(mut stream) = acceptor.accept(socket).await else { continue };
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\nconnection: close\r\n\r\nGGUF").await.unwrap();
            let _ = stream.shutdown().await;
        }
    });
    url
}

#[tokio::test]
async fn a_server_with_a_private_ca_is_trusted_only_with_that_ca() {
    let hub = Hub::start().await;
    let ours = Authority::new("ours").unwrap();
    let other = Authority::new("other").unwrap();
    let url = serve_over_tls(&ours).await;
    let fetch_trusting = async |bundle: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bundle).unwrap();
        hub.fetch(&url, &["--ca-file", file.path().to_str().unwrap()]).await
    };

    for bundle in [other.pem() + &ours.pem(), format!("\u{feff}{}", ours.pem().replace('\n', "\r\n"))] {
        assert_eq!(fs::read(fetch_trusting(&bundle).await.path("model.gguf")).unwrap(), b"GGUF");
    }
    for (bundle, advice) in [(other.pem().as_str(), "set hub.caConfigMap"), ("not PEM", "certificates in PEM")] {
        let message = fetch_trusting(bundle).await.failure.unwrap().message;
        assert!(message.contains(advice), "{message}");
    }
}

#[tokio::test]
async fn a_whole_repository_becomes_a_folder() {
    let hub = Hub::start().await;
    let fetched = hub.fetch("hf://org/repo", &[]).await;
    assert_eq!(fs::read_to_string(fetched.path("repository/a page#1.html")).unwrap(), "<html>");
    assert!(fs::read(fetched.path("repository/model.gguf")).unwrap() == hub.model);
}

#[tokio::test]
async fn a_local_model_is_checked_in_place() {
    let hub = Hub::start().await;
    let sha256 = hex::encode(Sha256::digest(&hub.model));
    for source in ["pvc://claim/model.gguf", &format!("file://{}/model.gguf", hub.served.path().display())] {
        assert_eq!(hub.fetch(source, &["--sha256", &sha256, "--require-gguf"]).await.failure, None);
    }
}

#[tokio::test]
async fn each_failure_has_its_reason_and_leaves_no_model_behind() {
    let hub = Hub::start().await;
    let wrong = "1".repeat(64);
    for (source, flags, reason) in [
        ("hf://org/repo/absent.gguf", &[][..], Reason::ModelNotFound),
        ("hf://org/repo@absent/model.gguf", &[], Reason::ModelNotFound),
        (&hub.web("absent.gguf?signature=hush"), &[], Reason::ModelNotFound),
        ("pvc://claim/absent.gguf", &[], Reason::ModelNotFound),
        ("file:///absent/model.gguf", &[], Reason::ModelNotFound),
        ("hf://private/repo/model.gguf", &["--token", "hush"], Reason::ModelAccessDenied),
        ("hf://org/repo/model.gguf", &["--sha256", &wrong], Reason::ChecksumMismatch),
        ("hf://corrupt/repo/model.gguf", &[], Reason::ChecksumMismatch),
        ("hf://moved/repo/model.gguf", &[], Reason::ChecksumMismatch),
        ("hf://org/repo/a page#1.html", &["--require-gguf"], Reason::InvalidModel),
        ("hf://org/repo", &["--require-gguf"], Reason::InvalidSpec),
        ("hf://org/repo/split-00002-of-00002.gguf", &[], Reason::InvalidSpec),
        ("hf://org/repo/lone-00001-of-00002.gguf", &[], Reason::ModelNotFound),
        ("pvc://claim/lone-00001-of-00002.gguf", &["--require-gguf"], Reason::ModelNotFound),
        ("pvc://claim/model.gguf", &["--sha256", &wrong], Reason::ChecksumMismatch),
        ("pvc://claim/a page#1.html", &["--require-gguf"], Reason::InvalidModel),
    ] {
        let Fetched { folder, failure, .. } = hub.fetch(source, flags).await;
        let failure = failure.unwrap_or_else(|| panic!("{source} was accepted"));
        let _ = (fs::remove_file(folder.path().join(".weir/lock")), fs::remove_dir(folder.path().join(".weir")));
        assert_eq!((failure.reason, fs::read_dir(&folder).unwrap().count()), (reason, 0), "{source}");
        assert!(!failure.message.contains("hush"), "{failure}");
    }
}

#[tokio::test]
async fn the_hub_cannot_write_outside_the_folder_and_a_dead_hub_is_a_failed_download() {
    let mut hub = Hub::start().await;
    let Fetched { folder, failure, .. } = hub.fetch("hf://hostile/repo", &[]).await;
    assert_eq!((failure.unwrap().reason, folder.path().join("escaped").exists()), (Reason::InvalidModel, false));
    hub.mirror.terminate();
    hub.mirror.exit().await;
    assert_eq!(hub.fetch("hf://org/repo/model.gguf", &[]).await.failure.unwrap().reason, Reason::DownloadFailed);
}

#[tokio::test]
async fn a_split_model_comes_with_all_its_parts() {
    let hub = Hub::start().await;
    for folder in ["hf://org/repo".into(), hub.web("org/repo/resolve/main")] {
        let fetched = hub.fetch(&format!("{folder}/split-00001-of-00002.gguf"), &["--require-gguf"]).await;
        assert_eq!(fs::read(fetched.path("split-00002-of-00002.gguf")).unwrap(), b"GGUF split-00002-of-00002.gguf");
    }
}

#[tokio::test]
async fn replicas_share_one_download_which_outlives_a_kill_and_then_needs_no_hub() {
    let (mut hub, cache) = (Hub::start().await, tempfile::tempdir().unwrap());
    let (source, model) = ("hf://slow/300/model.gguf", cache.path().join("model.gguf"));
    let start =
        async || Process::start(hub.command(source, cache.path()).args(["--admin-listen", "127.0.0.1:0"]), 1).await;
    let progress = async |fetch: &Process| -> Download {
        serde_json::from_str(&text(http().get(format!("{}/download", fetch.url("admin")))).await).unwrap()
    };
    let (mut first, size) = (start().await, hub.model.len() as u64);
    eventually(PATIENCE, async || progress(&first).await, |it| it.total_bytes == Some(size)).await;
    let others = [start().await, start().await];
    eventually(PATIENCE, async || progress(&others[1]).await.pause, |pause| *pause == Some(Pause::OtherPod)).await;
    eventually(PATIENCE, async || progress(&first).await, |it| it.received_bytes > size / 2).await;
    first.kill().await;
    assert!(!model.exists());
    for mut other in others {
        assert!(other.exit().await.success() && fs::read(&model).unwrap() == hub.model);
    }
    assert!(hub.sent("slow/300").await < hub.model.len() * 5 / 4);

    fs::write(&model, &hub.model[..1000]).unwrap();
    assert!(
        hub.command(source, cache.path()).status().await.unwrap().success() && fs::read(&model).unwrap() == hub.model
    );
    hub.mirror.kill().await;
    assert!(hub.command(source, cache.path()).status().await.unwrap().success());
}

#[tokio::test]
async fn a_file_that_has_changed_since_a_kill_is_not_resumed() {
    let (mut hub, cache) = (Hub::start().await, tempfile::tempdir().unwrap());
    let source = hub.web("slow/100/resolve/main/model.gguf");
    let mut fetch = Process::start(&mut hub.command(&source, cache.path()), 0).await;
    eventually(PATIENCE, async || hub.sent("slow/100").await, |&sent| sent > 50_000).await;
    fetch.kill().await;
    hub.mirror.kill().await;

    hub.model.reverse();
    fs::write(hub.served.path().join("model.gguf"), &hub.model).unwrap();
    let flags = format!("mirror --listen {} --folder", hub.mirror.url("mirror").trim_start_matches("http://"));
    hub.mirror = Process::start(command("weir-testkit", &flags).arg(hub.served.path()), 1).await;
    assert!(hub.command(&source, cache.path()).status().await.unwrap().success());
    assert!(fs::read(cache.path().join("model.gguf")).unwrap() == hub.model);
}
