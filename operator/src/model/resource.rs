//! An InferenceService, as the operator keeps it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::Deserialize;
use weir_crds::{InferenceService, InferenceServiceSpec, InferenceServiceStatus, PROMOTE_ANNOTATION, restart_suffix};

use super::revision::{Revision, annotation};

/// As the API server sends it. The spec is read apart, so that one which cannot be read ends no watch and loses no status.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = InferenceService)]
pub struct RawResource {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
    status: Option<InferenceServiceStatus>,
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Its `resourceVersion`.
    pub version: String,
    pub generation: Option<i64>,
    /// The value of [`PROMOTE_ANNOTATION`].
    promoted: Option<String>,
    pub is_deleted: bool,
    pub labels: Arc<BTreeMap<String, String>>,
    /// Or why it cannot be read.
    pub spec: Result<InferenceServiceSpec, String>,
    pub status: Arc<InferenceServiceStatus>,
}

impl Resource {
    /// `NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The latest generation that a person has promoted, unless the pods have been restarted since.
    pub fn promoted_generation(&self, current: &Revision) -> Option<i64> {
        let generation = self.promoted.as_ref()?.strip_suffix(restart_suffix(&current.name()))?.parse().ok()?;
        // One that was restored from a backup has an annotation of its earlier life.
        (Some(generation) <= self.generation).then_some(generation)
    }

    pub fn of(raw: RawResource) -> Self {
        let metadata = raw.metadata;
        let promoted = annotation(&metadata, PROMOTE_ANNOTATION).map(Into::into);
        Self {
            promoted,
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation,
            is_deleted: metadata.deletion_timestamp.is_some(),
            labels: Arc::new(metadata.labels.unwrap_or_default()),
            spec: serde_json::from_value(raw.spec).map_err(|error| error.to_string()),
            // A clone has none of the spare capacity that parsing leaves.
            status: Arc::new(raw.status.as_ref().cloned().unwrap_or_default()),
        }
    }
}
