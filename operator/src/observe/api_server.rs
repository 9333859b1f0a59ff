//! Bounds the calls to the API server. Each takes a connection, and thousands of services may want one at once.

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tokio::sync::{Semaphore, SemaphorePermit};

const CALLS_AT_ONCE: usize = 12;
/// A call that waits holds its plan in memory, and a status write holds up its service's next pass.
const MOST_WAITING: usize = 128;

/// Each lane has permits of its own. So a new leader's check of every service holds up no edit, new settings for
/// every pod hold up no count, and writes that hang hold up no change of level.
#[derive(Clone, Copy)]
pub enum Lane {
    Urgent,
    UrgentStatus,
    Pods,
    Routine,
}

struct Permits {
    calls: Semaphore,
    waiting: Semaphore,
}

impl Permits {
    fn new(most_waiting: usize) -> Self {
        Self { calls: Semaphore::new(CALLS_AT_ONCE), waiting: Semaphore::new(most_waiting) }
    }

    async fn take(&self) -> Option<SemaphorePermit<'_>> {
        if let Ok(permit) = self.calls.try_acquire() {
            return Some(permit);
        }
        let _waiting = self.waiting.try_acquire().ok()?;
        self.calls.acquire().await.ok()
    }
}

pub struct ApiServer {
    client: Client,
    urgent: Permits,
    urgent_status: Permits,
    pods: Permits,
    routine: Permits,
}

impl ApiServer {
    pub fn new(client: Client) -> Self {
        let urgent = || Permits::new(MOST_WAITING);
        Self { client, urgent: urgent(), urgent_status: urgent(), pods: urgent(), routine: Permits::new(0) }
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self, namespace: &str) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// All but a routine call wait for a permit, unless too many do. A call that gets `None` is left for a later pass.
    pub async fn permit(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        match lane {
            Lane::Urgent => self.urgent.take().await,
            Lane::UrgentStatus => self.urgent_status.take().await,
            Lane::Pods => self.pods.take().await,
            Lane::Routine => self.routine.take().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn past_the_calls_and_those_that_may_wait_a_call_is_put_off_at_once() {
        let permits = Permits::new(1);
        let calls: Vec<_> = (0..CALLS_AT_ONCE).map(|_| permits.take().now_or_never().unwrap().unwrap()).collect();
        let mut waiting = Box::pin(permits.take());
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(permits.take().now_or_never().unwrap().is_none());
        drop(calls);
        assert!(waiting.now_or_never().unwrap().is_some());
    }
}
