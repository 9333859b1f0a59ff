//! Services from their InferenceServices, and pods from the EndpointSlices of their Services.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::DeserializeGuard;
use kube::{Client, ResourceExt};
use weir_crds::SERVICE_LABEL;
use weir_protocol::pod::PROXY_PORT;
use weir_protocol::token::GatewayKey;
use weir_watch::{Change, Key, Scope, gateway_key};

use super::own_namespace;
use super::resource::PartialService;
use super::writer::Writer;
use crate::catalog::listing::{Endpoint, Settings};

const OWNER_LABEL: &str = "kubernetes.io/service-name";

type ResourceChange = Change<DeserializeGuard<PartialService>>;

/// Returns once all lists are whole, and follows them from then on.
pub async fn follow(scope: &Scope, writer: Writer) -> anyhow::Result<()> {
    let client = Client::try_from(weir_watch::config().await?)?;
    let key = gateway_key::read(&client).await;
    writer.peers.set_token(key.as_ref().map(peer_token));
    own_namespace::follow(&client, &writer).await;
    let mut watches = Watches {
        new_keys: gateway_key::changes(client.clone(), key.clone()),
        resources: scope.follow(&client, None, None),
        slices: scope.follow(&client, Some(SERVICE_LABEL), Some(OWNER_LABEL)),
        cache: Cache { key, ..Cache::default() },
        writer,
    };
    while !(watches.cache.has_all_resources && watches.cache.has_all_slices) {
        watches.apply_next().await;
    }
    tokio::spawn(async move {
        loop {
            watches.apply_next().await;
        }
    });
    Ok(())
}

/// No service's uid is a word, so no pod is ever sent this token.
fn peer_token(key: &GatewayKey) -> String {
    key.token("gateways")
}

struct Watches {
    resources: BoxStream<'static, ResourceChange>,
    slices: BoxStream<'static, Change<EndpointSlice>>,
    new_keys: BoxStream<'static, GatewayKey>,
    cache: Cache,
    writer: Writer,
}

impl Watches {
    async fn apply_next(&mut self) {
        let changed = tokio::select! {
            Some(change) = self.resources.next() => self.cache.apply_resource(change),
            Some(change) = self.slices.next() => self.cache.apply_slice(change),
            Some(key) = self.new_keys.next() => {
                self.writer.peers.set_token(Some(peer_token(&key)));
                self.cache.key = Some(key);
                return self.cache.settings.keys().for_each(|service| self.publish(service));
            }
        };
        if let Some(service) = changed {
            self.publish(&service);
        }
    }

    fn publish(&self, service: &Key) {
        let (namespace, name) = service;
        let name = format!("{namespace}/{name}");
        match self.cache.settings_of(service) {
            Some(settings) => self.writer.catalog.set(&name, settings, self.cache.endpoints_of(service)),
            None => self.writer.remove(&name),
        }
    }
}

/// What the gateway needs of the objects that it watches. Each `apply_` method returns the service that has changed.
#[derive(Default)]
struct Cache {
    /// Of the services that use the gateway.
    settings: HashMap<Key, Settings>,
    key: Option<GatewayKey>,
    /// By service, and then by the name of the slice.
    endpoints: HashMap<Key, BTreeMap<String, Vec<Endpoint>>>,
    has_all_resources: bool,
    has_all_slices: bool,
}

impl Cache {
    fn apply_resource(&mut self, change: ResourceChange) -> Option<Key> {
        match change {
            Change::Put { service, object: DeserializeGuard(Ok(resource)) } => {
                match resource.settings() {
                    Some(settings) => self.settings.insert(service.clone(), settings),
                    None => self.settings.remove(&service),
                };
                Some(service)
            }
            // It keeps the settings that it had, as it keeps its pods.
            Change::Put { service: (namespace, name), object: DeserializeGuard(Err(invalid)) } => {
                tracing::warn!(namespace, name, error = invalid.error, "cannot read an InferenceService");
                None
            }
            Change::Gone { service, .. } => {
                self.settings.remove(&service);
                Some(service)
            }
            Change::Synced => {
                self.has_all_resources = true;
                None
            }
        }
    }

    fn apply_slice(&mut self, change: Change<EndpointSlice>) -> Option<Key> {
        match change {
            Change::Put { service, object } => {
                let slices = self.endpoints.entry(service.clone()).or_default();
                slices.insert(object.name_any(), ready_endpoints(&object));
                Some(service)
            }
            Change::Gone { service, name } => {
                let slices = self.endpoints.get_mut(&service)?;
                slices.remove(&name);
                if slices.is_empty() {
                    self.endpoints.remove(&service);
                }
                Some(service)
            }
            Change::Synced => {
                self.has_all_slices = true;
                None
            }
        }
    }

    fn settings_of(&self, service: &Key) -> Option<Settings> {
        let settings = self.settings.get(service)?;
        let token = self.key.as_ref().zip(settings.uid.as_ref()).map(|(key, uid)| key.token(uid));
        Some(Settings { token, ..settings.clone() })
    }

    fn endpoints_of(&self, service: &Key) -> Vec<Endpoint> {
        let Some(slices) = self.endpoints.get(service) else { return Vec::new() };
        slices.values().flatten().cloned().collect()
    }
}

fn ready_endpoints(slice: &EndpointSlice) -> Vec<Endpoint> {
    let mut ready = Vec::new();
    for endpoint in &slice.endpoints {
        // Kubernetes says to take an unknown state for ready.
        let is_ready = endpoint.conditions.as_ref().and_then(|conditions| conditions.ready).unwrap_or(true);
        let ip = endpoint.addresses.first().and_then(|address| address.parse().ok());
        if is_ready && let Some(ip) = ip {
            let uid = endpoint.target_ref.as_ref().and_then(|pod| pod.uid.clone());
            ready.push(Endpoint { address: SocketAddr::new(ip, PROXY_PORT), uid });
        }
    }
    ready
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slice_gives_its_ready_pods_with_their_uids() {
        let slice = json!({"metadata": {}, "addressType": "IPv4", "endpoints": [
            {"addresses": ["127.0.0.1"], "conditions": {"ready": true}, "targetRef": {"uid": "a"}},
            {"addresses": ["127.0.0.2"], "conditions": {"ready": false}, "targetRef": {"uid": "b"}},
            {"addresses": ["127.0.0.3"]},
        ]});
        let expected = [
            Endpoint { address: ([127, 0, 0, 1], PROXY_PORT).into(), uid: Some("a".into()) },
            Endpoint { address: ([127, 0, 0, 3], PROXY_PORT).into(), uid: None },
        ];
        assert_eq!(ready_endpoints(&serde_json::from_value(slice).unwrap()), expected);
    }

    #[test]
    fn an_ipv6_slice_gives_addresses_that_fit_in_a_url() {
        let slice = json!({"metadata": {}, "addressType": "IPv6", "endpoints": [{"addresses": ["fd00:10:244::5"]}]});
        let endpoints = ready_endpoints(&serde_json::from_value(slice).unwrap());
        assert_eq!(endpoints[0].address.to_string(), "[fd00:10:244::5]:8080");
    }
}
