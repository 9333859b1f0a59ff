//! Models from SeaweedFS, Docker's registry and Azurite, and from a branch that moves.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::harness::commands::{in_cluster, run, testkit};
use crate::harness::namespace::Namespace;
use crate::harness::resources::{container_status, fake, resource};
use crate::harness::stores::Store;
use crate::support::test_model;

fn file_with(content: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

async fn assert_real_model_answers(namespace: &Namespace, source: &str) {
    let engine = json!({"contextLength": 256, "args": ["--threads", "1"]});
    namespace
        .apply(&resource("chat", json!({"model": {"source": source, "secretName": "keys"}, "engine": engine})))
        .await;
    namespace.until_serving("chat", 1).await;
    let answer = testkit(&["ask", "--url", &namespace.url("chat"), "What is the capital of Italy?"]).await.unwrap();
    assert!(answer.contains("Rome"), "{answer}");
    namespace.kubectl("delete infer chat").await;
}

/// Each is a source, a Secret, and the reason that status gets. The fake engine starts only if the model is there.
async fn assert_reasons(namespace: &Namespace, cases: &[(&str, &str, &str)]) {
    for (index, (source, secret, _)) in cases.iter().enumerate() {
        namespace
            .apply(&fake(&format!("case{index}"), json!({"model": {"source": source, "secretName": secret}})))
            .await;
    }
    for (index, (_, _, reason)) in cases.iter().enumerate() {
        let status = namespace.until(&format!("case{index}"), |status| status["reason"] == *reason).await;
        assert!(!status.to_string().contains("hush"), "{status}");
        namespace.kubectl(&format!("delete infer case{index}")).await;
    }
}

#[tokio::test]
async fn the_real_model_is_served_from_s3_and_one_revision_gets_no_other_bytes() {
    let namespace = Namespace::new("s3").await;
    let store = Store::start(&namespace, "s3", 18100).await;
    store.put("models/small/model.gguf", &test_model()).await;
    store.put("open/folder/a.txt", file_with("one").path()).await;
    store.add_s3_secret(&namespace, "keys", "secret\n").await;
    store.add_s3_secret(&namespace, "wrong", "hush").await;
    assert_real_model_answers(&namespace, "s3://models/small/model.gguf").await;

    // Google's XML API reads as S3 does.
    let google = format!("--from-literal GOOGLE_BASE_URL={} --from-literal GOOGLE_SKIP_SIGNATURE=true", store.url());
    namespace.kubectl(&format!("create secret generic google {google}")).await;
    let cases = [
        ("gs://open/folder", "google", "Serving"),
        ("s3://models/absent.gguf", "keys", "ModelNotFound"),
        ("s3://models/small/model.gguf", "wrong", "ModelAccessDenied"),
    ];
    assert_reasons(&namespace, &cases).await;

    namespace.apply(&fake("folder", json!({"model": {"source": "s3://open/folder/", "secretName": "keys"}}))).await;
    namespace.until_serving("folder", 1).await;
    store.put("open/folder/a.txt", file_with("two").path()).await;
    namespace.kubectl("scale infer folder --replicas 2").await;
    namespace.until("folder", |status| status["message"].to_string().contains("kubectl rollout restart")).await;
    namespace.kubectl("rollout restart deployment/folder").await;
    namespace.until_rolled_out("folder", 2).await;
}

/// Returns its descriptor.
async fn push_blob(registry: &Store, file: &Path, media_type: &str) -> Value {
    let bytes = fs::read(file).unwrap();
    let digest = format!("sha256:{}", hex::encode(Sha256::digest(&bytes)));
    let begun = registry
        .curl("v2/models/chat/blobs/uploads/", &["--request", "POST", "--write-out", "%header{location}"])
        .await;
    let path = format!("{}&digest={digest}", begun.unwrap().strip_prefix(&format!("{}/", registry.url())).unwrap());
    registry.curl(&path, &["--upload-file", file.to_str().unwrap()]).await.unwrap();
    json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
}

async fn push(registry: &Store, tag: &str, layer: Value) {
    let media_type = "application/vnd.oci.image.manifest.v1+json";
    let config = push_blob(registry, file_with("{}").path(), "application/vnd.oci.image.config.v1+json").await;
    let manifest =
        json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]}).to_string();
    let arguments = ["--request", "PUT", "--header", &format!("content-type: {media_type}"), "--data", &manifest];
    registry.curl(&format!("v2/models/chat/manifests/{tag}"), &arguments).await.unwrap();
}

#[tokio::test]
async fn the_real_model_is_served_from_a_registry_and_an_images_files_are_unpacked() {
    let namespace = Namespace::new("oci").await;
    let registry = Store::start(&namespace, "registry", 18110).await;
    let mut artifact = push_blob(&registry, &test_model(), "application/octet-stream").await;
    artifact["annotations"] = json!({"org.opencontainers.image.title": "small.gguf"});
    push(&registry, "artifact", artifact).await;
    let (notes, layer) = (file_with("notes"), NamedTempFile::new().unwrap());
    let mut tar = tokio::process::Command::new("tar");
    run(tar.args(["--transform", "s,.*,models/notes.txt,", "-czf"]).args([layer.path(), notes.path()]), "")
        .await
        .unwrap();
    push(&registry, "image", push_blob(&registry, layer.path(), "application/vnd.oci.image.layer.v1.tar+gzip").await)
        .await;
    for (name, password) in [("keys", "secret"), ("wrong", "hush")] {
        let login = format!("--docker-server {} --docker-username weir --docker-password {password}", registry.url());
        namespace.kubectl(&format!("create secret docker-registry {name} {login}")).await;
    }

    let source = |rest| format!("oci://{}/models/chat:{rest}", registry.address);
    assert_real_model_answers(&namespace, &source("artifact")).await;
    let cases = [
        (&*source("image/notes.txt"), "keys", "Serving"),
        (&source("absent"), "keys", "ModelNotFound"),
        (&source("image"), "wrong", "ModelAccessDenied"),
    ];
    assert_reasons(&namespace, &cases).await;
}

#[tokio::test]
async fn a_file_and_a_folder_come_from_azure() {
    // "secret" in Base64.
    const KEY: &str = "c2VjcmV0";
    let namespace = Namespace::new("azure").await;
    let store = Store::start(&namespace, "azure", 18120).await;
    let (url, file) = (format!("{}/weir", store.url()), file_with("notes"));
    let mut python = in_cluster("env");
    python.arg("NO_PROXY=*").arg(std::env::var_os("WEIR_TEST_PYTHON").unwrap());
    python.args(["tests/tests/clients/azure_upload.py", &url, KEY]).arg(file.path());
    run(python.arg("folder/notes.txt"), "").await.unwrap();
    for (name, key) in [("keys", KEY), ("wrong", "hush")] {
        let keys = json!({"AZURE_STORAGE_ACCOUNT_NAME": "weir", "AZURE_STORAGE_ACCESS_KEY": key, "AZURE_STORAGE_ENDPOINT": url});
        namespace
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys}))
            .await;
    }
    let cases = [
        ("az://models/folder/notes.txt", "keys", "Serving"),
        ("az://models/folder", "keys", "Serving"),
        ("az://models/absent", "keys", "ModelNotFound"),
        ("az://models/folder", "wrong", "ModelAccessDenied"),
    ];
    assert_reasons(&namespace, &cases).await;
}

#[tokio::test]
async fn pods_that_start_together_or_later_all_get_one_commit_of_a_branch_that_moves() {
    let namespace = Namespace::new("moving").await;
    namespace.apply(&fake("chat", json!({"replicas": 2, "model": {"source": "hf://moving/repo/notes.txt"}}))).await;
    namespace.until_serving("chat", 2).await;
    namespace.kubectl("scale infer chat --replicas 3").await;
    namespace.until_serving("chat", 3).await;
    let found = |pod: &Value| container_status(pod, "fetch")["state"]["terminated"]["message"].to_string();
    let found: Vec<_> = namespace.pods("chat").await.iter().map(found).collect();
    assert!(found.iter().all(|pin| pin.contains("commit") && *pin == found[0]), "{found:?}");
}
