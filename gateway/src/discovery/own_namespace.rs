//! What lives in Weir's own namespace: Callers, aliases and the other gateways.

use std::collections::HashMap;
use std::net::SocketAddr;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use weir_crds::{RawAlias, RawCaller};
use weir_protocol::queues::ADMIN_PORT;
use weir_watch::{Change, follow_own};

use super::writer::Writer;

const GATEWAYS: &str = "kubernetes.io/service-name=weir-gateway";

/// Returns once the three lists are whole, and follows them from then on.
pub async fn follow(client: &Client, writer: &Writer) {
    let (directory, catalog, peers) = (writer.callers.clone(), writer.catalog.clone(), writer.peers.clone());
    // One that cannot be read opens nothing, and the operator says why in its status.
    let callers = each(follow_own::<RawCaller>(client, None), move |name, raw| match raw.map(|raw| raw.read()) {
        Some(Ok(caller)) => directory.set(caller),
        _ => directory.remove(&name),
    });
    let aliases = each(follow_own::<RawAlias>(client, None), move |name, raw| match raw.map(|raw| raw.read()) {
        Some(Ok(alias)) => catalog.aliases.set(alias),
        _ => catalog.aliases.remove(&name),
    });
    let mut slices = HashMap::new();
    let gateways = each(follow_own::<EndpointSlice>(client, Some(GATEWAYS)), move |name, slice| {
        match slice {
            Some(slice) => slices.insert(name, admin_addresses(&slice)),
            None => slices.remove(&name),
        };
        peers.set_addresses(&slices.values().flatten().copied().collect());
    });
    tokio::join!(callers, aliases, gateways);
}

/// Ready or not, since a gateway that is going still has requests.
fn admin_addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let addresses = slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first()?.parse().ok());
    addresses.map(|ip| SocketAddr::new(ip, ADMIN_PORT)).collect()
}

/// `file` gets an object's name, and the object unless it has gone.
async fn each<K: Send + 'static>(
    mut changes: BoxStream<'static, Change<K>>,
    mut file: impl FnMut(String, Option<K>) + Send + 'static,
) {
    let (synced, is_synced) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let mut synced = Some(synced);
        while let Some(change) = changes.next().await {
            match change {
                Change::Put { service: (_, name), object } => file(name, Some(object)),
                Change::Gone { name, .. } => file(name, None),
                Change::Synced => drop(synced.take()),
            }
        }
    });
    let _ = is_synced.await;
}
