//! The Unix socket through which preStop hooks reach the proxy. Nothing outside the pod can start a drain.
//!
//! A hook sends one byte, and gets one back when its wait is over.

use std::path::PathBuf;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

#[derive(clap::Args)]
pub struct Args {
    /// The proxy's control socket
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    control_socket: PathBuf,
}

#[derive(Clone, Copy)]
pub enum Order {
    /// From the sidecar's hook, which runs only when the pod is going.
    Drain = b'd' as isize,
    /// From the engine's hook, which also runs on a liveness restart and so must not start a drain.
    AwaitDrain = b'w' as isize,
}

pub async fn send(args: &Args, order: Order) -> anyhow::Result<()> {
    let mut proxy = UnixStream::connect(&args.control_socket).await.context("cannot reach the proxy")?;
    proxy.write_u8(order as u8).await?;
    proxy.read_u8().await.context("the proxy ended before it had drained")?;
    Ok(())
}
