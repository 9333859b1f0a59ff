//! Watches every pod, Weir's or not, and keeps those that hold GPUs. It runs only while there is a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use parking_lot::RwLock;
use serde::Deserialize;
use tokio::task::JoinSet;
use weir_crds::SERVICE_LABEL;
use weir_watch::{Change, Key, Scope};

use crate::model::names::WORKERS_SUFFIX;
use crate::model::pool::{GpuPod, gpus_among};

type Pods = Arc<BTreeMap<Key, GpuPod>>;

/// The few fields that are read.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct PartialPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: PartialSpec,
    #[serde(default)]
    status: PartialStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PartialSpec {
    node_name: String,
    containers: Vec<PartialContainer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PartialContainer {
    resources: PartialResources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PartialResources {
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PartialStatus {
    phase: String,
}

impl PartialPod {
    fn kept(&self, namespace: &str) -> Option<GpuPod> {
        let limits = self.spec.containers.iter().flat_map(|container| &container.resources.limits);
        let gpus = gpus_among(limits.map(|(name, amount)| (name.as_str(), amount.as_str())));
        let has_ended = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        if gpus.is_empty() || self.spec.node_name.is_empty() || has_ended {
            return None;
        }
        let service = self.labels().get(SERVICE_LABEL).map(|name| name.strip_suffix(WORKERS_SUFFIX).unwrap_or(name));
        Some(GpuPod {
            node: self.spec.node_name.clone(),
            service: service.map(|name| format!("{namespace}/{name}")),
            gpus,
        })
    }
}

/// Dropping it ends the watch.
pub struct GpuPods {
    /// `None` until all have been listed.
    pods: Arc<RwLock<Option<Pods>>>,
    _task: JoinSet<()>,
}

impl GpuPods {
    pub fn watch(client: &Client, scope: &Scope) -> Self {
        let pods = Arc::new(RwLock::new(None));
        let (published, mut changes) = (pods.clone(), scope.follow::<PartialPod>(client, None, None));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut listed = Pods::default();
            while let Some(change) = changes.next().await {
                let (key, pod) = match change {
                    Change::Put { service: key, object } => {
                        let pod = object.kept(&key.0);
                        (key, pod)
                    }
                    Change::Gone { service: key, .. } => (key, None),
                    Change::Synced => {
                        *published.write() = Some(std::mem::take(&mut listed));
                        continue;
                    }
                };
                let mut published = published.write();
                let all = Arc::make_mut(published.as_mut().unwrap_or(&mut listed));
                match pod {
                    Some(pod) => all.insert(key, pod),
                    None => all.remove(&key),
                };
            }
        });
        Self { pods, _task: task }
    }

    pub fn get(&self) -> Option<Pods> {
        self.pods.read().clone()
    }
}
