//! Follows Kubernetes objects through broken connections and fresh lists, and tells whose each one is.

pub mod gateway_key;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::config::InferConfigError;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// A connection that has died without a word is given up 5 s after this.
const WATCH_SECONDS: u32 = 20;
/// For any other call, such as the list before a watch. The API server itself gives up after a minute.
const SILENCE_LIMIT: Duration = Duration::from_secs(70);
/// A page is in memory twice while it is read.
const PAGE_SIZE: u32 = 100;
const RETRY_MILLISECONDS: std::ops::Range<u64> = 1000..3000;

/// For the cluster that this program runs in, or else that of the kubeconfig.
pub async fn config() -> Result<Config, InferConfigError> {
    let mut config = Config::infer().await?;
    config.read_timeout = Some(SILENCE_LIMIT);
    Ok(config)
}

pub trait Watchable:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}
impl<K> Watchable for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// A namespace and a name.
pub type Key = (String, String);

#[derive(Debug, PartialEq)]
pub enum Change<K> {
    Put {
        service: Key,
        object: K,
    },
    Gone {
        service: Key,
        name: String,
    },
    /// Sent once, when everything that existed at the start has been put.
    Synced,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Scope {
    /// The only namespaces to serve [default: all]
    #[arg(long, env = "WEIR_NAMESPACES", value_name = "NAME,…", value_delimiter = ',')]
    pub namespaces: Vec<String>,
}

impl Scope {
    /// An object's service is the value of its `service_label`, or else its own name.
    pub fn follow<K: Watchable>(
        &self,
        client: &Client,
        selector: Option<&str>,
        service_label: Option<&'static str>,
    ) -> BoxStream<'static, Change<K>> {
        let is_scoped = !self.namespaces.is_empty();
        let mut apis: Vec<_> = self.namespaces.iter().map(|name| Api::namespaced(client.clone(), name)).collect();
        apis.extend((!is_scoped).then(|| Api::all(client.clone())));
        let mut unsynced = apis.len();
        let streams = apis.into_iter().map(|api| {
            let mut index = Index { service_label, ..Index::default() };
            let changes = move |event| match event {
                Ok(event) => index.apply(event),
                // A deleted namespace takes its Role with it, and must not keep the others waiting.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if is_scoped && status.is_forbidden() =>
                {
                    index.synced().into_iter().collect()
                }
                Err(_) => Vec::new(),
            };
            events(api, selector).map(changes).flat_map(stream::iter).boxed()
        });
        let passes = move |change: &Change<K>| {
            unsynced -= usize::from(matches!(change, Change::Synced));
            std::future::ready(unsynced == 0 || !matches!(change, Change::Synced))
        };
        stream::select_all(streams).filter(passes).boxed()
    }
}

/// For a kind in this program's own namespace. If its definition or the right to list it is missing, there are none.
pub fn follow_own<K: Watchable>(client: &Client, selector: Option<&str>) -> BoxStream<'static, Change<K>> {
    let mut index = Index::default();
    let changes = move |event| match event {
        Ok(event) => index.apply(event),
        Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if matches!(status.code, 403 | 404) => {
            index.synced().into_iter().collect()
        }
        Err(_) => Vec::new(),
    };
    events(Api::default_namespaced(client.clone()), selector).map(changes).flat_map(stream::iter).boxed()
}

/// For a kind that has no namespace. An object's service is its own name.
pub fn follow_cluster<K>(client: &Client) -> BoxStream<'static, Change<K>>
where
    K: Resource<DynamicType = (), Scope = ClusterResourceScope> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut index = Index::default();
    let changes = move |event: watcher::Result<Event<K>>| event.map(|event| index.apply(event)).unwrap_or_default();
    events(Api::all(client.clone()), None).map(changes).flat_map(stream::iter).boxed()
}

/// It never ends, and after an error, which it logs, tries again within seconds.
pub fn events<K>(api: Api<K>, selector: Option<&str>) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config { label_selector: selector.map(Into::into), ..watcher::Config::default() };
    let paced = async |event: watcher::Result<Event<K>>| {
        if let Err(error) = &event {
            tracing::warn!(kind = %K::kind(&()), %error, "the watch failed, and will start again");
            tokio::time::sleep(Duration::from_millis(fastrand::u64(RETRY_MILLISECONDS))).await;
        }
        event
    };
    watcher(api, config.timeout(WATCH_SECONDS).page_size(PAGE_SIZE)).then(paced).boxed()
}

#[derive(Default)]
struct Index {
    service_label: Option<&'static str>,
    services: HashMap<Key, String>,
    /// What a list that is under way has not shown yet.
    unlisted: HashSet<Key>,
    is_synced: bool,
}

impl Index {
    fn apply<K: Resource>(&mut self, event: Event<K>) -> Vec<Change<K>> {
        let key_of = |object: &K| (object.namespace().unwrap_or_default(), object.name_any());
        match event {
            Event::Apply(object) | Event::InitApply(object) => {
                let key = key_of(&object);
                let service = self.service_label.and_then(|label| object.labels().get(label)).unwrap_or(&key.1).clone();
                let has_moved = self.services.get(&key).is_some_and(|before| *before != service);
                let left = has_moved.then(|| self.forget(key.clone())).flatten();
                self.unlisted.remove(&key);
                self.services.insert(key.clone(), service.clone());
                left.into_iter().chain([Change::Put { service: (key.0, service), object }]).collect()
            }
            Event::Delete(object) => self.forget(key_of(&object)).into_iter().collect(),
            Event::Init => {
                self.unlisted = self.services.keys().cloned().collect();
                Vec::new()
            }
            // What a fresh list lacks was deleted while the watch was broken.
            Event::InitDone => {
                let synced = self.synced();
                std::mem::take(&mut self.unlisted)
                    .into_iter()
                    .filter_map(|key| self.forget(key))
                    .chain(synced)
                    .collect()
            }
        }
    }

    fn forget<K>(&mut self, key: Key) -> Option<Change<K>> {
        let service = self.services.remove(&key)?;
        Some(Change::Gone { service: (key.0, service), name: key.1 })
    }

    fn synced<K>(&mut self) -> Option<Change<K>> {
        (!std::mem::replace(&mut self.is_synced, true)).then_some(Change::Synced)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    fn pod(name: &str, service: &str) -> Pod {
        let mut pod = Pod::default();
        pod.metadata.name = Some(name.into());
        pod.labels_mut().insert("service".into(), service.into());
        pod
    }

    #[test]
    fn what_moved_or_was_deleted_during_a_break_is_gone_and_synced_comes_once() {
        let mut index = Index { service_label: Some("service"), ..Index::default() };
        let mut list = |pods: &[Pod]| {
            let events = [Event::Init].into_iter().chain(pods.iter().cloned().map(Event::InitApply));
            let told =
                events.chain([Event::InitDone]).flat_map(|event| index.apply(event)).map(|change| match change {
                    Change::Put { service, object } => format!("{}+{}", service.1, object.name_any()),
                    Change::Gone { service, name } => format!("{}-{name}", service.1),
                    Change::Synced => "synced".into(),
                });
            told.collect::<Vec<_>>()
        };
        assert_eq!(list(&[pod("1", "a"), pod("2", "a")]), ["a+1", "a+2", "synced"]);
        assert_eq!(list(&[pod("1", "b")]), ["a-1", "b+1", "a-2"]);
    }
}
