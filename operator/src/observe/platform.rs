//! Watches Callers, aliases and pools. Those outside Weir's own namespace are watched only to be told that they do nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};
use weir_crds::{Caller, CallerStatus, GpuPool, GpuPoolStatus, ModelAlias, ModelAliasStatus};
use weir_watch::{Change, Key, Scope, Watchable, follow_own};

use crate::model::platform::Watched;

type Store<T, Status> = RwLock<BTreeMap<Key, Arc<Watched<T, Status>>>>;

pub struct Platform {
    pub own_namespace: String,
    pub callers: Store<Caller, CallerStatus>,
    pub aliases: Store<ModelAlias, ModelAliasStatus>,
    pub pools: Store<GpuPool, GpuPoolStatus>,
    /// Told once.
    pub pools_listed: Notify,
    /// Usage is kept only while there are some.
    pub has_callers: watch::Sender<bool>,
}

impl Platform {
    pub fn watch(client: &Client, scope: &Scope) -> Arc<Self> {
        let platform = Arc::new(Self {
            own_namespace: client.default_namespace().into(),
            callers: Store::default(),
            aliases: Store::default(),
            pools: Store::default(),
            pools_listed: Notify::new(),
            has_callers: watch::Sender::new(false),
        });
        platform.follow(client, scope, |platform| &platform.callers, Watched::of_caller, |_| {});
        platform.follow(client, scope, |platform| &platform.aliases, Watched::of_alias, |_| {});
        platform.follow(client, scope, |platform| &platform.pools, Watched::of_pool, |it| it.pools_listed.notify_one());
        platform
    }

    fn follow<K: Watchable, T: Send + Sync + 'static, Status: Send + Sync + 'static>(
        self: &Arc<Self>,
        client: &Client,
        scope: &Scope,
        store: fn(&Self) -> &Store<T, Status>,
        keep: fn(&K) -> Watched<T, Status>,
        when_listed: fn(&Self),
    ) {
        let is_in_scope = scope.namespaces.is_empty() || scope.namespaces.contains(&self.own_namespace);
        let own = (!is_in_scope).then(|| follow_own::<K>(client, None));
        let mut changes = stream::select_all(own.into_iter().chain([scope.follow(client, None, None)]));
        let mut unlisted = changes.len();
        let platform = self.clone();
        tokio::spawn(async move {
            while let Some(change) = changes.next().await {
                match change {
                    Change::Put { service, object } => {
                        store(&platform).write().insert(service, Arc::new(keep(&object)))
                    }
                    Change::Gone { service, .. } => store(&platform).write().remove(&service),
                    Change::Synced => {
                        unlisted = unlisted.saturating_sub(1);
                        if unlisted == 0 {
                            when_listed(&platform);
                        }
                        None
                    }
                };
                platform.note_callers();
            }
        });
    }

    /// Whether any of the Callers is older than `time`.
    pub fn had_callers_before(&self, time: Timestamp) -> bool {
        let is_older =
            |caller: &Caller| caller.metadata.creation_timestamp.as_ref().is_some_and(|created| created.0 < time);
        self.callers.read().values().filter_map(|watched| watched.usable(&self.own_namespace)).any(is_older)
    }

    fn note_callers(&self) {
        let callers = self.callers.read();
        let first = callers.range((self.own_namespace.clone(), String::new())..).next();
        let has_callers = first.is_some_and(|((namespace, _), _)| *namespace == self.own_namespace);
        self.has_callers.send_if_modified(|had| std::mem::replace(had, has_callers) != has_callers);
    }
}
