//! Bounds the calls to the API server. Each takes a connection, and thousands of services may want one at once.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tokio::sync::{Semaphore, SemaphorePermit};

const CALLS_AT_ONCE: usize = 12;

/// Each lane has permits of its own. So a new leader's check of every service holds up no edit, and writes that hang
/// hold up no change of level.
#[derive(Clone, Copy)]
pub enum Lane {
    Urgent,
    UrgentStatus,
    Routine,
}

pub struct ApiServer {
    client: Client,
    urgent: Semaphore,
    urgent_status: Semaphore,
    routine: Semaphore,
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        let lane = || Semaphore::new(CALLS_AT_ONCE);
        Self { client, urgent: lane(), urgent_status: lane(), routine: lane() }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// An urgent call waits for a permit. A routine one gets `None` when none is free, and is left for later.
    pub async fn permit(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        match lane {
            Lane::Urgent => self.urgent.acquire().await.ok(),
            Lane::UrgentStatus => self.urgent_status.acquire().await.ok(),
            Lane::Routine => self.routine.try_acquire().ok(),
        }
    }
}
