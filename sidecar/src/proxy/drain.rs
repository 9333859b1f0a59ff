//! How a pod goes without cutting a request.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use weir_relay::http::lifecycle::Phase;

use super::engine::EngineState;
use super::state::Proxy;
use crate::control::Order;

const HOOK_CHECK_PERIOD: Duration = Duration::from_millis(100);

pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    // The volume outlives a restart of this container, and so does the old socket.
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

pub async fn serve_hooks(mut listener: UnixListener, proxy: Arc<Proxy>) {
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
        proxy.lifecycle.drain(|| proxy.now().saturating_sub(proxy.ledger.lock().last_arrival())).await;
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
