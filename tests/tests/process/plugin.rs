//! `kubectl weir` against an API server that is hard to reach.

use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::harness::{PATIENCE, command};

const TOO_MANY: &str = "429 Too Many Requests\r\nretry-after: 1\r\n\r\nToo many requests, please try again later.\n";
const EMPTY_LIST: &str = "200 OK\r\n\r\n{\"metadata\": {}, \"items\": []}";

/// Gives the answers in order, and the last one from then on.
async fn server(answers: &'static [&'static str]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for answer in answers.iter().chain(std::iter::repeat(answers.last().unwrap())) {
            let (mut socket, _) = listener.accept().await.unwrap();
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            socket.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await.unwrap();
        }
    });
    address
}

/// Runs it with an HTTPS_PROXY that refuses everything. The error is what it wrote to standard error.
async fn plugin(arguments: &str, cluster: Value) -> Result<(), String> {
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let proxy = server(&["403 Forbidden\r\n\r\n"]).await;
    let mut plugin = command("kubectl-weir", arguments);
    plugin.env_clear().env("HTTPS_PROXY", format!("http://{proxy}")).arg("--kubeconfig").arg(file.path());
    let output = timeout(PATIENCE, plugin.output()).await.expect("it is still silent").unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[tokio::test]
async fn a_refusal_is_told_within_seconds_and_a_brief_one_is_waited_out() {
    let cluster = async |answers| json!({"server": format!("http://{}", server(answers).await)});
    let (listed, fetched, brief) = tokio::join!(
        plugin("top --once", cluster(&[TOO_MANY][..]).await),
        plugin("wait chat", cluster(&[TOO_MANY][..]).await),
        plugin("top --once", cluster(&[TOO_MANY, EMPTY_LIST][..]).await),
    );
    for error in [listed.unwrap_err(), fetched.unwrap_err()] {
        assert!(error.contains("answered 429: Too many requests"), "{error}");
    }
    assert_eq!(brief, Ok(()));
}

#[tokio::test]
async fn loopback_goes_to_a_proxy_only_if_the_kubeconfig_names_one() {
    let url = format!("http://{}", server(&[EMPTY_LIST]).await);
    assert_eq!(plugin("top --once", json!({"server": url})).await, Ok(()));

    let closed_tunnel = format!("http://{}", server(&["403 Forbidden\r\n\r\n"]).await);
    let error = plugin("top --once", json!({"server": url, "proxy-url": closed_tunnel})).await.unwrap_err();
    assert!(error.contains("cannot reach"), "{error}");
}
