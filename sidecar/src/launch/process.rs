//! The engine's process, as its parent sees it.

use std::io;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::timeout;

/// From SIGTERM to SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(10);
/// A process that is stuck in a GPU driver may outlast SIGKILL.
const REAP_LIMIT: Duration = Duration::from_secs(2);

const FAILURE: u8 = 1;

pub struct EngineProcess {
    pid: Pid,
    child_ended: unix::Signal,
}

impl EngineProcess {
    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        let child_ended = unix::signal(SignalKind::child())?;
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { pid: Pid::from_child(&child), child_ended })
    }

    /// Waits for the engine to end. As PID 1, `launch` inherits the engine's orphans, so it reaps those too.
    pub async fn exited(&mut self) -> io::Result<u8> {
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == self.pid {
                    return Ok(exit_code(status));
                }
            }
            self.child_ended.recv().await;
        }
    }

    /// Asks the engine to end.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Ends an engine that may not react to SIGTERM. It returns in a bounded time, even if the engine lives on.
    pub async fn force_stop(&mut self) -> u8 {
        for (signal, limit) in [(Signal::TERM, GRACE_PERIOD), (Signal::KILL, REAP_LIMIT)] {
            self.signal(signal);
            if let Ok(exited) = timeout(limit, self.exited()).await {
                return exited.unwrap_or(FAILURE);
            }
        }
        tracing::warn!("the engine has outlasted SIGKILL");
        FAILURE
    }

    fn signal(&self, signal: Signal) {
        if let Err(error) = kill_process(self.pid, signal) {
            tracing::warn!(%error, ?signal, "cannot signal the engine");
        }
    }
}

/// The code that a shell would give.
fn exit_code(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(FAILURE)
}
