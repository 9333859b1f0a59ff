//! The latest figures of every service. Each operator replica keeps its own, and answers readers from it, so that
//! they cost the pods and the API server nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use parking_lot::RwLock;
use tokio::time::Instant;

use super::history::History;
use crate::model::snapshot::Snapshot;

/// Each service posts each second. One that has not for this long is stuck.
const FRESH_FOR: Duration = Duration::from_secs(5);

pub struct Posted {
    pub snapshot: Snapshot,
    pub time: Timestamp,
    pub at: Instant,
}

impl Posted {
    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH_FOR
    }
}

struct Entry {
    latest: Arc<Posted>,
    history: History,
}

/// By namespace and name.
#[derive(Default)]
pub struct Snapshots(RwLock<BTreeMap<(String, String), Entry>>);

impl Snapshots {
    pub fn post(&self, snapshot: Snapshot) {
        let key = (snapshot.namespace.clone(), snapshot.service.name.clone());
        let latest = Arc::new(Posted { snapshot, time: Timestamp::now(), at: Instant::now() });
        let mut all = self.0.write();
        let entry = all.entry(key).or_insert_with(|| Entry { latest: latest.clone(), history: History::default() });
        entry.history.record(&latest.snapshot.status, latest.time);
        entry.latest = latest;
    }

    pub fn remove(&self, namespace: &str, name: &str) {
        self.0.write().remove(&(namespace.into(), name.into()));
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Posted>> {
        self.0.read().get(&(namespace.into(), name.into())).map(|entry| entry.latest.clone())
    }

    pub(super) fn history(&self, namespace: &str, name: &str) -> History {
        self.0.read().get(&(namespace.into(), name.into())).map(|entry| entry.history.clone()).unwrap_or_default()
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Posted>> {
        let all = self.0.read();
        let here = all.range((namespace.to_owned(), String::new())..).take_while(|((other, _), _)| other == namespace);
        here.map(|(_, entry)| entry.latest.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Posted>> {
        self.0.read().values().map(|entry| entry.latest.clone()).collect()
    }
}
