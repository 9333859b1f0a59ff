//! Runs programs against the test cluster.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::support::repository;

/// How long a test waits for the cluster to do something.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn cluster_script(arguments: &[&str]) -> Command {
    let mut command = Command::new(repository().join("tests/cluster/cluster.sh"));
    command.current_dir(repository()).arg("test").args(arguments);
    command
}

pub fn in_cluster(program: &str) -> Command {
    cluster_script(&["exec", program])
}

/// It runs where the test's own end may not reach it, so it has a time limit.
pub fn beside_the_cluster(arguments: &str) -> Child {
    let mut command = in_cluster("timeout");
    command.arg("180").args(arguments.split(' ')).stdout(Stdio::null()).stderr(Stdio::null());
    command.kill_on_drop(true).spawn().unwrap()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Standard output, or standard error if it failed.
pub async fn run(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stdout) + &text(output.stderr)) }
}

/// Runs `weir-testkit` in a pod, so that its requests go through the Service.
pub async fn testkit(arguments: &[&str]) -> Result<String, String> {
    run(in_cluster("kubectl").args(["exec", "-n", "weir-test", "testkit", "--", "weir-testkit"]).args(arguments), "")
        .await
}

/// Installs or upgrades the chart with the tests' values, and then `flags`.
pub async fn install(flags: &str) -> Result<String, String> {
    let fixed = "upgrade --install weir charts/weir -n weir-system --wait -f tests/cluster/values.yaml";
    run(in_cluster("helm").args(fixed.split(' ')).args(flags.split_whitespace()), "").await
}
