//! Asks a sidecar for the usage that it has counted.

use std::net::{IpAddr, SocketAddr};

use anyhow::ensure;
use weir_protocol::pod::ADMIN_PORT;
use weir_protocol::usage::{Batch, Collection, Handover, MAX_BYTES, ROUTE};

use super::json;

pub async fn ask(http: &reqwest::Client, sidecar: IpAddr, collection: &Collection) -> anyhow::Result<Handover> {
    let url = format!("http://{}{ROUTE}", SocketAddr::new(sidecar, ADMIN_PORT));
    let handover: Handover = json::read(http.post(url).json(collection), MAX_BYTES).await?;
    ensure!(handover.batch.as_ref().is_none_or(Batch::is_possible), "its batch holds an impossible name or figure");
    Ok(handover)
}
