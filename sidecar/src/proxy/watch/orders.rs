//! The proxy's end of the control socket.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::drain;
use super::pod::Pod;
use crate::control::{self, Order};
use crate::proxy::engine::state::EngineState;

pub fn bind(path: &Path) -> anyhow::Result<UnixListener> {
    // The volume outlives a restart of this container, and so does the old socket.
    let _ = std::fs::remove_file(path);
    UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))
}

pub async fn serve(mut listener: UnixListener, pod: Arc<Pod>) {
    loop {
        let (client, _) = axum::serve::Listener::accept(&mut listener).await;
        tokio::spawn(carry_out(client, pod.clone()));
    }
}

async fn carry_out(mut client: UnixStream, pod: Arc<Pod>) -> std::io::Result<()> {
    let byte = client.read_u8().await?;
    let Some(order) = Order::from_byte(byte) else {
        tracing::warn!(byte, "ignoring an unknown order on the control socket");
        return Ok(());
    };
    match order {
        Order::TellStall => return control::tell_stall(&mut client, pod.engine.stalled_for()).await,
        Order::Drain => drain::run(&pod).await,
        Order::AwaitDrain => drain::await_engine_unneeded(&pod).await,
        Order::Launching => {
            if pod.engine.state() != EngineState::Starting {
                pod.engine.set_state(EngineState::Down);
            }
        }
    }
    client.write_u8(0).await
}
