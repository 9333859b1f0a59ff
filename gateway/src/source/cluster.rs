//! Services from their InferenceServices, and pods from the EndpointSlices of their Services.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::oneshot;
use weir_crds::{InferenceService, SERVICE_LABEL};
use weir_protocol::pod::PROXY_PORT;

use crate::directory::Gateway;
use crate::service::Settings;

const OWNER_LABEL: &str = "kubernetes.io/service-name";

/// Returns once both lists are whole.
pub async fn follow(gateway: Arc<Gateway>) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let all = Api::<DeserializeGuard<InferenceService>>::all(client.clone());
    let mut resources = watcher(all, watcher::Config::default()).default_backoff().boxed();
    let mut slices =
        watcher(Api::all(client), watcher::Config::default().labels(SERVICE_LABEL)).default_backoff().boxed();
    let (synced, is_synced) = oneshot::channel();
    tokio::spawn(async move {
        let (mut settings, mut pods, mut synced) =
            (Table::<Option<Settings>>::default(), Table::default(), Some(synced));
        loop {
            let changed = tokio::select! {
                // A resource that cannot be read keeps the settings that it had, as it keeps its pods.
                Some(event) = resources.next() => settings.apply(event, None, |it| Some(super::settings_of(&it.0.as_ref().ok()?.spec))),
                Some(event) = slices.next() => pods.apply(event, Some(OWNER_LABEL), |slice| Some(ready_pods(slice))),
            };
            for key in changed {
                match settings.of(&key).flatten().next() {
                    Some(&settings) => {
                        gateway.set(&key, settings, &pods.of(&key).flatten().copied().collect::<Vec<_>>())
                    }
                    None => gateway.remove(&key),
                }
            }
            let _ = synced.take_if(|_| settings.is_whole && pods.is_whole).map(|synced| synced.send(()));
        }
    });
    Ok(is_synced.await?)
}

fn ready_pods(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let ready =
        slice.endpoints.iter().filter(|endpoint| endpoint.conditions.as_ref().and_then(|it| it.ready) != Some(false));
    ready.filter_map(|endpoint| Some(SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, PROXY_PORT))).collect()
}

/// What is needed of each object of one kind, by its service and its own name.
#[derive(Default)]
struct Table<Value> {
    rows: HashMap<String, BTreeMap<String, Value>>,
    /// What a list that is under way has not shown yet.
    unlisted: HashSet<(String, String)>,
    is_whole: bool,
}

impl<Value> Table<Value> {
    fn of(&self, key: &str) -> impl Iterator<Item = &Value> {
        self.rows.get(key).into_iter().flat_map(BTreeMap::values)
    }

    /// An object's service is the value of its `label`, or its own name. Returns the services that have changed.
    fn apply<K: Resource<DynamicType = ()>>(
        &mut self,
        event: watcher::Result<Event<K>>,
        label: Option<&str>,
        read: impl Fn(&K) -> Option<Value>,
    ) -> Vec<String> {
        let row_of = |object: &K| {
            let service =
                label.and_then(|label| object.labels().get(label).cloned()).unwrap_or_else(|| object.name_any());
            (format!("{}/{service}", object.namespace().unwrap_or_default()), object.name_any())
        };
        let gone = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => {
                let (key, name) = row_of(&object);
                self.unlisted.remove(&(key.clone(), name.clone()));
                self.rows.entry(key.clone()).or_default().extend(read(&object).map(|value| (name, value)));
                return vec![key];
            }
            Ok(Event::Delete(object)) => HashSet::from([row_of(&object)]),
            Ok(Event::Init) => {
                self.unlisted = self
                    .rows
                    .iter()
                    .flat_map(|(key, row)| row.keys().map(|name| (key.clone(), name.clone())))
                    .collect();
                HashSet::new()
            }
            Ok(Event::InitDone) => {
                self.is_whole = true;
                std::mem::take(&mut self.unlisted)
            }
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), %error, "the watch failed, and will start again");
                HashSet::new()
            }
        };
        for (key, name) in &gone {
            self.rows.entry(key.clone()).or_default().remove(name);
            if self.of(key).next().is_none() {
                self.rows.remove(key);
            }
        }
        gone.into_iter().map(|(key, _)| key).collect()
    }
}
