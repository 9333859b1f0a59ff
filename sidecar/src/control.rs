//! The Unix socket through which preStop hooks and `launch` reach the proxy. Nothing outside the pod can start a drain.
//!
//! A client connects, sends one [`Order`] as a byte, and waits for its answer. An unknown order gets none.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

#[derive(clap::Args)]
pub struct DrainArgs {
    /// The proxy's control socket
    #[arg(long, env = "WEIR_CONTROL_SOCKET", value_name = "FILE")]
    pub control_socket: PathBuf,
}

#[derive(clap::Args)]
pub struct AwaitDrainArgs {
    #[command(flatten)]
    control: DrainArgs,
    /// The longest to wait [default: no limit]
    #[arg(long, env = "WEIR_DRAIN_TIMEOUT", value_name = "D", value_parser = humantime::parse_duration)]
    drain_timeout: Option<Duration>,
}

/// What a client wants of the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Order {
    /// From the sidecar's hook: finish the requests and take no more.
    Drain = b'd',
    /// From the engine's hook, which also runs when the kubelet restarts only the engine, so it must not start a drain.
    AwaitDrain = b'w',
    /// From `launch`, before it starts the engine. A restart may be over between two probes.
    Launching = b'l',
    /// From `launch`. The answer is a `u64`: the milliseconds for which the engine has been stalled, or 0 if it is not.
    TellStall = b's',
}

impl Order {
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Drain, Self::AwaitDrain, Self::Launching, Self::TellStall].into_iter().find(|&order| order as u8 == byte)
    }
}

/// Sends an order, and waits for the byte that says that it has been carried out.
pub async fn send(socket: &Path, order: Order) -> anyhow::Result<()> {
    let mut proxy = open(socket, order).await?;
    proxy.read_u8().await.context("the proxy ended before it had drained")?;
    Ok(())
}

/// Asks how long the engine has been stalled without a break. `None` means that it is not stalled.
pub async fn ask_stall(socket: &Path) -> anyhow::Result<Option<Duration>> {
    let mut proxy = open(socket, Order::TellStall).await?;
    let millis = proxy.read_u64().await?;
    Ok((millis > 0).then(|| Duration::from_millis(millis)))
}

/// Answers [`ask_stall`].
pub async fn tell_stall(client: &mut UnixStream, stalled_for: Option<Duration>) -> std::io::Result<()> {
    let millis = stalled_for.map_or(0, |time| time.as_millis().max(1) as u64);
    client.write_u64(millis).await
}

async fn open(socket: &Path, order: Order) -> anyhow::Result<UnixStream> {
    let mut proxy = UnixStream::connect(socket).await.context("cannot reach the proxy")?;
    proxy.write_u8(order as u8).await?;
    Ok(proxy)
}

pub async fn await_drain(args: &AwaitDrainArgs) -> anyhow::Result<()> {
    let drained = send(&args.control.control_socket, Order::AwaitDrain);
    let limit = args.drain_timeout.unwrap_or(Duration::MAX);
    tokio::time::timeout(limit, drained).await.context("requests were still running at the drain timeout")?
}
