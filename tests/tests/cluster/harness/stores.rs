//! Real stores for models, beside the cluster on its node's address. `tests/cluster/store.sh` runs them.

use std::path::Path;
use std::process::Stdio;

use serde_json::json;
use tokio::process::Child;

use crate::harness::commands::{PATIENCE, in_cluster, run};
use crate::harness::namespace::Namespace;
use crate::support::eventually;

pub struct Store {
    /// Its IP and port.
    pub address: String,
    _server: Child,
}

impl Store {
    /// SeaweedFS takes ports that follow from its first, so each test names one of its own, below those that the
    /// system hands out.
    pub async fn start(namespace: &Namespace, kind: &str, port: u16) -> Self {
        let node = namespace.get("-n weir-test pod testkit").await["status"]["hostIP"].take();
        let mut command = in_cluster("tests/cluster/store.sh");
        command.args([kind, node.as_str().unwrap(), &port.to_string()]).stdin(Stdio::piped());
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let store = Self { address: format!("{}:{port}", node.as_str().unwrap()), _server: server };
        eventually(PATIENCE, async || store.curl("", &["--no-fail-with-body"]).await, Result::is_ok).await.unwrap();
        store
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub async fn curl(&self, path: &str, arguments: &[&str]) -> Result<String, String> {
        let mut curl = in_cluster("curl");
        curl.args(["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "--user", "weir:secret"]);
        run(curl.args(arguments).arg(format!("{}/{path}", self.url())), "").await
    }

    /// Into S3, at `BUCKET/KEY`. An administrator's upload makes its bucket.
    pub async fn put(&self, path: &str, file: &Path) {
        let signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"];
        let arguments = [&signing[..], &["--upload-file", file.to_str().unwrap()]].concat();
        eventually(PATIENCE, async || self.curl(path, &arguments).await, Result::is_ok).await.unwrap();
    }

    pub async fn add_s3_secret(&self, namespace: &Namespace, name: &str, key: &str) {
        let keys = json!({"AWS_ACCESS_KEY_ID": "weir", "AWS_SECRET_ACCESS_KEY": key, "AWS_ENDPOINT_URL": self.url()});
        namespace
            .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys}))
            .await;
    }
}
