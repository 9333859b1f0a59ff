//! `weir-sidecar launch`: its samples on their way to the proxy, and what it does about a stalled engine.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_testkit::engine::Faults;

use crate::harness::{PATIENCE, Pod, Process, command, program};
use crate::support::metric;

/// Shell commands that run before the engine does.
const OBEYS_SIGTERM: &str = "true";
const IGNORES_SIGTERM: &str = "trap '' TERM";

/// A pod whose engine runs under `launch`.
struct Launched {
    pod: Pod,
    folder: TempDir,
    /// Holds `launch` and the engine, so that a failed test leaves neither behind.
    group: Pid,
}

impl Launched {
    async fn start(restart_after: &str, prelude: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let flags = format!(
            "launch --resources-file {path}/sample --control-socket {path}/control.sock --termination-log {path}/message \
             --restart-stalled-after {restart_after} -- sh -c"
        );
        let mut launch = command("weir-sidecar", &flags);
        launch.arg(format!("{prelude}; exec \"$0\" engine --listen 127.0.0.1:0")).arg(program("weir-testkit"));
        let engine = Process::start(launch.process_group(0), 1).await;
        let group = engine.pid();
        let pod = Pod::around(engine, &Self::proxy_flags(&folder)).await.ready().await;
        Self { pod, folder, group }
    }

    fn proxy_flags(folder: &TempDir) -> String {
        format!("--slots 1 --stall-timeout 1s --control-socket {}/control.sock", folder.path().display())
    }

    /// Freezes a stream, and waits for the proxy's verdict.
    async fn stall(&self) -> JoinSet<()> {
        let stream = self.pod.hold(self.pod.chat(json!({"stream": true, "fault": "freeze", "max_tokens": 3}))).await;
        self.pod.until(|report| report.verdict.reason == Reason::EngineStalled).await;
        stream
    }

    async fn assert_ended_for_a_stall(&mut self) {
        assert_eq!(self.pod.engine.exit().await.code(), Some(1));
        assert!(test_kill_process_group(self.group).is_err(), "the engine lives on");
        let written = std::fs::read_to_string(self.folder.path().join("message")).unwrap();
        let message = "The engine stopped making tokens, and was restarted. See `kubectl logs --previous -c engine`.";
        assert_eq!(Failure::parse(&written), Some(Failure::new(Reason::EngineStalled, message)));
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}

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

#[tokio::test]
async fn a_stalled_engine_is_ended_even_if_it_ignores_sigterm_and_at_once_in_a_pod_that_is_going() {
    let restarted = async |prelude| {
        let mut launched = Launched::start("1s", prelude).await;
        let _stream = launched.stall().await;
        launched.assert_ended_for_a_stall().await;
    };
    let going = async {
        let mut launched = Launched::start("1h", IGNORES_SIGTERM).await;
        let _stream = launched.stall().await;
        let hook = format!("await-drain --control-socket {}/control.sock", launched.folder.path().display());
        assert!(timeout(PATIENCE, command("weir-sidecar", &hook).status()).await.unwrap().unwrap().success());
        launched.pod.engine.terminate();
        assert_eq!(launched.pod.engine.exit().await.code(), Some(128 + 9));
    };
    tokio::join!(restarted(OBEYS_SIGTERM), restarted(IGNORES_SIGTERM), going);
}

#[tokio::test]
async fn a_proxy_that_hangs_or_is_gone_leaves_the_engine_alive_and_its_successor_is_heard() {
    let mut launched = Launched::start("1s", OBEYS_SIGTERM).await;
    let stream = launched.pod.hold_endless().await;
    launched.pod.sidecar.signal(Signal::STOP);
    sleep(Duration::from_secs(4)).await;
    launched.pod.sidecar.signal(Signal::CONT);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(launched.pod.seen().await.in_flight, 1);
    assert_eq!(launched.pod.report().await.verdict.reason, Reason::Serving);

    drop(stream);
    launched.pod.sidecar.kill().await;
    sleep(Duration::from_secs(2)).await;
    assert_eq!(launched.pod.seen().await.started, 1);

    let flags = Launched::proxy_flags(&launched.folder);
    launched.pod.sidecar = Pod::sidecar(launched.pod.engine.url("inference"), &flags).await;
    launched.pod.until(|report| report.verdict.reason == Reason::Serving).await;
    let _stream = launched.stall().await;
    launched.assert_ended_for_a_stall().await;
}

#[tokio::test]
async fn an_engine_that_recovers_while_its_proxy_hangs_is_not_ended_for_the_old_verdict() {
    let launched = Launched::start("3s", OBEYS_SIGTERM).await;
    let _stream = launched.stall().await;
    launched.pod.sidecar.signal(Signal::STOP);
    launched.pod.set_faults(Faults::default()).await;
    sleep(Duration::from_secs(5)).await;
    launched.pod.sidecar.signal(Signal::CONT);
    launched.pod.until(|report| report.verdict.reason == Reason::Serving).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(launched.pod.seen().await.started, 1);
}

#[tokio::test]
async fn an_unknown_order_on_the_control_socket_gets_no_answer_and_does_nothing() {
    let launched = Launched::start("1h", OBEYS_SIGTERM).await;
    let mut socket = UnixStream::connect(launched.folder.path().join("control.sock")).await.unwrap();
    socket.write_u8(b'?').await.unwrap();
    let answered_bytes = timeout(PATIENCE, socket.read_to_end(&mut Vec::new())).await.unwrap().unwrap();
    assert_eq!(answered_bytes, 0);
    assert_eq!(launched.pod.report().await.verdict.reason, Reason::Serving);
}

#[tokio::test]
async fn vllm_is_given_parsers_and_its_crash_is_explained_from_far_above_the_end_of_its_output() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config.json"), r#"{"model_type": "qwen3"}"#).unwrap();
    let template = json!({
        "chat_template": "<tool_call> add_generation_prompt <think></think>",
        "added_tokens_decoder": {"1": {"content": "<think>"}},
    });
    std::fs::write(folder.path().join("tokenizer_config.json"), template.to_string()).unwrap();
    let path = folder.path().display();
    let flags = format!(
        "launch --resources-file {path}/sample --termination-log {path}/message --model-path {path} --explain-crash \
         --detect-vllm-tool-parser --detect-vllm-reasoning-parser -- sh -c"
    );
    let engine = r#"echo "$@"; echo 'PROMPT: torch.OutOfMemoryError' >&2; seq 200 >&2; exit 3"#;
    let output = command("weir-sidecar", &flags).args([engine, "vllm"]).output().await.unwrap();
    let parsers = "--enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3\n";
    assert_eq!(String::from_utf8(output.stdout).unwrap(), parsers);
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("\n199\n200\n"));
    let failure = Failure::parse(&std::fs::read_to_string(folder.path().join("message")).unwrap()).unwrap();
    assert!(
        failure.message.contains("code 3. It ran out of memory") && !failure.message.contains("PROMPT"),
        "{failure}"
    );
}
