//! Callers, aliases and pools as they are watched, so that one that cannot be read harms no other.

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::alias::{ModelAlias, ModelAliasSpec};
use crate::caller::{Caller, CallerSpec};
use crate::pool::{GpuPool, GpuPoolSpec};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Caller)]
pub struct RawCaller {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl RawCaller {
    /// A status that cannot be read counts as none.
    pub fn read(&self) -> Result<Caller, serde_json::Error> {
        let spec = CallerSpec::deserialize(&self.spec)?;
        Ok(Caller { metadata: identity(&self.metadata), spec, status: self.status() })
    }

    pub fn status(&self) -> Option<crate::CallerStatus> {
        Deserialize::deserialize(&self.status).ok().flatten()
    }
}

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = ModelAlias)]
pub struct RawAlias {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl RawAlias {
    pub fn read(&self) -> Result<ModelAlias, serde_json::Error> {
        let spec = ModelAliasSpec::deserialize(&self.spec)?;
        Ok(ModelAlias { metadata: identity(&self.metadata), spec, status: None })
    }

    pub fn status(&self) -> Option<crate::ModelAliasStatus> {
        Deserialize::deserialize(&self.status).ok().flatten()
    }
}

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = GpuPool)]
pub struct RawPool {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl RawPool {
    pub fn read(&self) -> Result<GpuPool, serde_json::Error> {
        let spec = GpuPoolSpec::deserialize(&self.spec)?;
        Ok(GpuPool { metadata: identity(&self.metadata), spec, status: None })
    }

    pub fn status(&self) -> Option<crate::GpuPoolStatus> {
        Deserialize::deserialize(&self.status).ok().flatten()
    }
}

/// Without the annotations and managed fields, which are several times the size of the rest.
fn identity(metadata: &ObjectMeta) -> ObjectMeta {
    let creation_timestamp = metadata.creation_timestamp.clone();
    ObjectMeta { name: metadata.name.clone(), creation_timestamp, ..ObjectMeta::default() }
}
