//! Takes the readings for one service's next decision.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use weir_protocol::download::{self, Download};
use weir_protocol::pod::REPORT_ROUTE;
use weir_protocol::report::LoadReport;

use super::api_server::ApiServer;
use super::cache::Cache;
use super::claims::Claims;
use super::doorbells::Doorbells;
use super::gateways::Gateways;
use super::pod_events::PodEvents;
use super::secret::SecretReader;
use super::sockets::Sockets;
use crate::model::node::Departure;
use crate::model::observed::{Objects, Readings};
use crate::model::pod::Pod;
use crate::model::resource::Resource;

/// What all services read from.
pub struct Sources {
    pub server: ApiServer,
    pub cache: Arc<Cache>,
    pub gateways: Option<Arc<Gateways>>,
    pub claims: Claims,
    pub doorbells: Arc<Doorbells>,
}

#[derive(Default)]
pub struct Observer {
    sidecars: Sockets,
    fetchers: Sockets,
    events: PodEvents,
    secret: SecretReader,
}

impl Observer {
    pub async fn read(&mut self, sources: &Sources, resource: &Resource, objects: &Objects) -> Readings {
        // The calls to the API server are rare, and large if they are not boxed.
        let secret = Box::pin(self.secret.read(&sources.server, resource, objects)).await;
        Box::pin(self.events.read(&sources.server, &resource.namespace, &objects.pods, Timestamp::now())).await;

        let nodes = sources.cache.departures();
        let running = |container: fn(&Pod) -> Option<IpAddr>| {
            objects
                .pods
                .values()
                // A lost node's containers still read as running.
                .filter(|pod| nodes.get(&pod.node) != Some(&Departure::Lost))
                .filter_map(|pod| Some((pod.name.clone(), container(pod)?)))
                .collect::<BTreeMap<_, _>>()
        };
        let (reports, downloads) = tokio::join!(
            self.sidecars.poll(running(|pod| pod.sidecar), REPORT_ROUTE, read_report),
            self.fetchers.poll(running(|pod| pod.fetch), download::ROUTE, read_download),
        );
        let uses_gateway = resource.spec.as_ref().is_ok_and(|spec| spec.gateway);
        let gateways = sources.gateways.as_ref().filter(|_| uses_gateway);
        let lacks_node = objects.pods.values().any(|pod| pod.lacks_node());
        Readings {
            share: sources.claims.share_of(&resource.key()),
            gpu_holders: if lacks_node { sources.claims.holders() } else { None },
            reports,
            downloads: downloads.into_iter().filter_map(|(pod, download)| Some((pod, download?))).collect(),
            events: self.events.by_pod(),
            nodes,
            gateways: gateways.map(|gateways| gateways.reports(resource)).unwrap_or_default(),
            secret,
            user_budgets: sources.cache.user_budgets(&resource.namespace),
        }
    }
}

fn read_report(body: &[u8]) -> anyhow::Result<Arc<LoadReport>> {
    Ok(Arc::new(LoadReport::parse(body)?))
}

fn read_download(body: &[u8]) -> anyhow::Result<Download> {
    Ok(serde_json::from_slice(body)?)
}
