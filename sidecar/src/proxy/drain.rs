//! How a pod goes without cutting a request.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use super::engine::EngineState;
use super::state::Proxy;
use crate::control::Order;

/// Endpoints take a moment to drop the pod, so it listens until requests have stopped coming for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(3);
/// A client that has the pod's own address may never stop.
const LONGEST_LISTENING: Duration = Duration::from_secs(15);
const HOOK_CHECK_PERIOD: Duration = Duration::from_millis(100);

/// Only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Serving,
    /// Unready, but still taking the requests that were routed here. Answers close their connection.
    Draining,
    /// No longer listening. Requests in flight run to their end.
    Closing,
    Drained,
}

pub struct Lifecycle(watch::Sender<Phase>);

impl Lifecycle {
    pub fn new() -> Self {
        Self(watch::Sender::new(Phase::Serving))
    }

    pub fn phase(&self) -> Phase {
        *self.0.borrow()
    }

    pub fn advance(&self, phase: Phase) {
        if phase > self.phase() {
            tracing::info!(?phase, "shutting down");
            self.0.send_replace(phase);
        }
    }

    pub async fn reached(&self, phase: Phase) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|&current| current >= phase).await;
    }
}

pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    // The volume outlives a restart of this container, and so does the old socket.
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

pub async fn serve_hooks(listener: UnixListener, proxy: Arc<Proxy>) {
    let mut listener = listener;
    loop {
        let (hook, _) = axum::serve::Listener::accept(&mut listener).await;
        tokio::spawn(answer_hook(hook, proxy.clone()));
    }
}

async fn answer_hook(mut hook: UnixStream, proxy: Arc<Proxy>) -> std::io::Result<()> {
    let order = hook.read_u8().await?;
    if order == Order::Launching as u8 {
        if *proxy.engine_state.borrow() != EngineState::Starting {
            proxy.set_engine_state(EngineState::Down);
        }
    } else if order == Order::Drain as u8 {
        proxy.lifecycle.advance(Phase::Draining);
        await_quiet(&proxy).await;
        proxy.lifecycle.advance(Phase::Closing);
        proxy.lifecycle.reached(Phase::Drained).await;
    } else {
        while needs_engine(&proxy) {
            tokio::time::sleep(HOOK_CHECK_PERIOD).await;
        }
    }
    hook.write_u8(0).await
}

fn needs_engine(proxy: &Proxy) -> bool {
    let state = *proxy.engine_state.borrow();
    match state {
        _ if proxy.lifecycle.phase() == Phase::Drained => false,
        EngineState::Up => true,
        // Its /health may fail while its streams go on.
        EngineState::Starting | EngineState::Failing | EngineState::Down => proxy.ledger.lock().in_flight() > 0,
        EngineState::Stalled => false,
    }
}

async fn await_quiet(proxy: &Proxy) {
    let began = proxy.now();
    loop {
        let quiet_since = proxy.ledger.lock().last_arrival().max(began);
        let until = (quiet_since + QUIET_PERIOD).min(began + LONGEST_LISTENING);
        match until.checked_sub(proxy.now()) {
            Some(left) => tokio::time::sleep(left).await,
            None => return,
        }
    }
}
