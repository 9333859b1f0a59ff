//! Bounds the calls to the API server. Each takes a connection, and thousands of services may want one at once.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tokio::sync::{Semaphore, SemaphorePermit};

const CALLS_AT_ONCE: usize = 12;

/// It has two lanes, so that a new leader's check of every service holds up no edit.
pub struct ApiServer {
    client: Client,
    urgent: Semaphore,
    routine: Semaphore,
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        Self { client, urgent: Semaphore::new(CALLS_AT_ONCE), routine: Semaphore::new(CALLS_AT_ONCE) }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// An urgent call waits for a permit. Any other gets `None` when none is free, and is left for later.
    pub async fn permit(&self, is_urgent: bool) -> Option<SemaphorePermit<'_>> {
        if is_urgent { self.urgent.acquire().await.ok() } else { self.routine.try_acquire().ok() }
    }
}
