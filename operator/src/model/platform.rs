//! Callers, aliases and pools, as the operator keeps them.

use kube::api::ObjectMeta;
use weir_crds::{
    Caller, CallerStatus, GpuPool, GpuPoolStatus, ModelAlias, ModelAliasStatus, RawAlias, RawCaller, RawPool,
};

pub struct Watched<T, Status> {
    pub namespace: String,
    pub name: String,
    pub generation: Option<i64>,
    /// Or why it cannot be read.
    pub resource: Result<T, String>,
    pub status: Option<Status>,
}

impl<T, Status> Watched<T, Status> {
    fn new(metadata: &ObjectMeta, resource: Result<T, serde_json::Error>, status: Option<Status>) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
            generation: metadata.generation,
            resource: resource.map_err(|error| error.to_string()),
            status,
        }
    }

    /// The resource, if it has any effect.
    pub fn usable(&self, own_namespace: &str) -> Option<&T> {
        self.resource.as_ref().ok().filter(|_| self.namespace == own_namespace)
    }
}

impl Watched<Caller, CallerStatus> {
    pub fn of_caller(raw: &RawCaller) -> Self {
        Self::new(&raw.metadata, raw.read(), raw.status())
    }
}

impl Watched<ModelAlias, ModelAliasStatus> {
    pub fn of_alias(raw: &RawAlias) -> Self {
        Self::new(&raw.metadata, raw.read(), raw.status())
    }
}

impl Watched<GpuPool, GpuPoolStatus> {
    pub fn of_pool(raw: &RawPool) -> Self {
        Self::new(&raw.metadata, raw.read(), raw.status())
    }
}
