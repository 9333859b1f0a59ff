//! The version of a source that one revision's pods all get, even if its branch, tag or object moves.

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use weir_protocol::download::{MAX_PIN_BYTES, PIN_PREFIX};

use super::faults::containers;
use super::names::{FETCH, PIN_ANNOTATION, PIN_FILE_VARIABLE};
use super::revision::{Revision, annotation};

/// What the first of a revision's pods to finish its download has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// These two are the revision's.
    pub hash: String,
    pub restarted_at: Option<String>,
    pub version: String,
}

impl Pin {
    pub fn is_of(&self, revision: &Revision) -> bool {
        self.hash == revision.hash && self.restarted_at == revision.restarted_at
    }
}

/// Of a pod whose fetch takes a pin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pinning {
    /// Its fetch waits to be told.
    Untold,
    Told,
    /// Its fetch has ended with this version.
    Found(String),
}

impl Pinning {
    pub fn of(pod: &core::Pod) -> Option<Self> {
        let fetch = pod.spec.as_ref()?.init_containers.iter().flatten().find(|container| container.name == FETCH)?;
        fetch.env.iter().flatten().find(|variable| variable.name == PIN_FILE_VARIABLE)?;
        let status = containers(pod).find(|container| container.name == FETCH);
        let written = status.and_then(|status| status.state.as_ref()?.terminated.as_ref()?.message.as_deref());
        Some(match written.and_then(|message| message.strip_prefix(PIN_PREFIX)) {
            Some(version) if version.len() <= MAX_PIN_BYTES => Self::Found(version.into()),
            _ if annotation(&pod.metadata, PIN_ANNOTATION).is_some() => Self::Told,
            _ => Self::Untold,
        })
    }
}
