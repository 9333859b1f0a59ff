//! `weir-sidecar launch`, and its samples on their way to the proxy.

use crate::harness::{Pod, Process, command, program};
use crate::support::metric;

#[tokio::test]
async fn the_engine_exit_code_is_the_launcher_own() {
    let folder = tempfile::tempdir().unwrap();
    let launch = format!("launch --resources-file {}/sample -- sh -c", folder.path().display());
    assert_eq!(command("weir-sidecar", &launch).arg("exit 7").output().await.unwrap().status.code(), Some(7));
}

#[tokio::test]
async fn samples_reach_the_proxy_until_sigterm_ends_the_engine_and_then_are_absent() {
    let folder = tempfile::tempdir().unwrap();
    let file = format!("--resources-file {}/sample", folder.path().display());
    let mut launch = command("weir-sidecar", &format!("launch {file} --"));
    let engine =
        Process::start(launch.arg(program("weir-testkit")).args(["engine", "--listen", "127.0.0.1:0"]), 1).await;
    let mut pod = Pod::around(engine, &format!("--slots 1 {file}")).await;
    pod.until(|report| report.resources.as_ref().is_some_and(|sample| sample.cpu_cores.is_some())).await;
    let while_running = pod.metrics().await;

    pod.engine.terminate();
    assert_eq!(pod.engine.exit().await.code(), Some(128 + 15));
    pod.until(|report| report.resources.is_none()).await;
    for name in ["weir_cpu_seconds_total", "weir_cpu_utilization_ratio", "weir_memory_bytes"] {
        assert_eq!(
            (metric(&while_running, name, "").is_some(), metric(&pod.metrics().await, name, "")),
            (true, None),
            "{name}"
        );
    }
}
