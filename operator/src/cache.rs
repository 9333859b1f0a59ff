//! Watches resources and their children, and files each object under the service that it belongs to.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::core::DeserializeGuard;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use weir_crds::{InferenceService, SERVICE_LABEL};

/// A resource that does not decode is kept as an error, so that it cannot end the watch for all the others.
pub type Guarded = DeserializeGuard<InferenceService>;
pub type ByName<K> = BTreeMap<String, Arc<K>>;
/// A namespace and a name.
type Key = (String, String);

const KINDS: usize = 5;

/// Everything that bears one service's name or label.
#[derive(Clone, Default)]
pub struct Objects {
    resources: ByName<Guarded>,
    pub deployments: ByName<Deployment>,
    pub services: ByName<Service>,
    pub autoscalers: ByName<HorizontalPodAutoscaler>,
    pub pods: ByName<Pod>,
}

impl Objects {
    pub fn resource(&self) -> Option<&Arc<Guarded>> {
        self.resources.values().next()
    }

    fn is_empty(&self) -> bool {
        self.resources.is_empty()
            && self.deployments.is_empty()
            && self.services.is_empty()
            && self.autoscalers.is_empty()
            && self.pods.is_empty()
    }
}

pub struct Cache {
    services: Mutex<HashMap<Key, watch::Sender<Objects>>>,
    /// Gets each service when it is first seen. The receiver closes when nothing of the service is left.
    new_services: mpsc::UnboundedSender<watch::Receiver<Objects>>,
    synced_kinds: watch::Sender<usize>,
}

impl Cache {
    pub fn watch(client: &Client) -> (Arc<Self>, mpsc::UnboundedReceiver<watch::Receiver<Objects>>) {
        let (new_services, receiver) = mpsc::unbounded_channel();
        let cache = Arc::new(Self { services: Mutex::default(), new_services, synced_kinds: watch::Sender::new(0) });
        tokio::spawn(cache.clone().follow(client.clone(), None, |objects| &mut objects.resources));
        tokio::spawn(cache.clone().follow(client.clone(), Some(SERVICE_LABEL), |objects| &mut objects.deployments));
        tokio::spawn(cache.clone().follow(client.clone(), Some(SERVICE_LABEL), |objects| &mut objects.services));
        tokio::spawn(cache.clone().follow(client.clone(), Some(SERVICE_LABEL), |objects| &mut objects.pods));
        tokio::spawn(cache.clone().follow(client.clone(), Some(SERVICE_LABEL), |objects| &mut objects.autoscalers));
        (cache, receiver)
    }

    pub async fn synced(&self) {
        // The sender is ours, so the wait cannot fail.
        let _ = self.synced_kinds.subscribe().wait_for(|&kinds| kinds == KINDS).await;
    }

    /// Files each object under the value of its `label`, or under its own name.
    async fn follow<K>(self: Arc<Self>, client: Client, label: Option<&str>, shelf: fn(&mut Objects) -> &mut ByName<K>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let config = watcher::Config { label_selector: label.map(Into::into), ..watcher::Config::default() };
        let mut events = watcher(Api::<K>::all(client), config).default_backoff().boxed();
        let key_of = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        let remove = |(namespace, name): Key, service: String| {
            self.edit((namespace, service), |objects| drop(shelf(objects).remove(&name)));
        };
        let (mut filed_under, mut unlisted, mut synced) = (HashMap::<Key, String>::new(), HashSet::new(), false);
        while let Some(event) = events.next().await {
            let gone = match event {
                Ok(Event::Apply(mut object) | Event::InitApply(mut object)) => {
                    let key = key_of(&object);
                    let service = label.and_then(|label| object.labels().get(label)).unwrap_or(&key.1).clone();
                    unlisted.remove(&key);
                    if let Some(before) =
                        filed_under.insert(key.clone(), service.clone()).filter(|before| *before != service)
                    {
                        remove(key.clone(), before);
                    }
                    object.meta_mut().managed_fields = None;
                    self.edit((key.0, service), |objects| drop(shelf(objects).insert(key.1, Arc::new(object))));
                    continue;
                }
                Ok(Event::Delete(object)) => HashSet::from([key_of(&object)]),
                Ok(Event::Init) => {
                    unlisted = filed_under.keys().cloned().collect();
                    continue;
                }
                // What a fresh list lacks was deleted while the watch was broken.
                Ok(Event::InitDone) => {
                    if !std::mem::replace(&mut synced, true) {
                        self.synced_kinds.send_modify(|kinds| *kinds += 1);
                    }
                    std::mem::take(&mut unlisted)
                }
                Err(error) => {
                    tracing::warn!(kind = %K::kind(&()), %error, "the watch failed, and will start again");
                    continue;
                }
            };
            gone.iter().filter_map(|key| filed_under.remove_entry(key)).for_each(|(key, service)| remove(key, service));
        }
    }

    fn edit(&self, key: Key, change: impl FnOnce(&mut Objects)) {
        let mut services = self.services.lock();
        let objects = services.entry(key.clone()).or_insert_with(|| {
            let (sender, receiver) = watch::channel(Objects::default());
            // Nobody receives during shutdown.
            let _ = self.new_services.send(receiver);
            sender
        });
        objects.send_modify(change);
        if objects.borrow().is_empty() {
            services.remove(&key);
        }
    }
}
