//! Where a service's rollout stands. It is kept on the Deployment, so every operator knows it.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use weir_crds::InferenceServiceSpec;

use super::adapter_set::AdapterSet;
use super::digests::SpecDigests;
use super::model_size::ModelSize;
use super::pin::Pin;
use super::revision::Template;

/// A template is built afresh only when the user changes the pods or asks for a restart. So a new operator, with other
/// images and other ways of building pods, restarts nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The spec that was last acted on.
    pub asked: SpecDigests,
    /// The restart that was last acted on.
    pub restarted_at: Option<String>,
    /// What the Deployment makes pods from.
    pub current: Template,
    pub phase: Phase,
    /// While old pods go first to make room for new ones: how many served when that began.
    pub served_before: Option<u32>,
    /// Of the latest few models. Templates that are built once a size is known request that much disk.
    pub model_sizes: Vec<ModelSize>,
    /// At most one for `current`, and one for the fallback.
    pub pins: Vec<Pin>,
    /// Those of the last proven model, and then of any other that the spec names. A template has only those that it
    /// was built with.
    pub adapters: Vec<AdapterSet>,
    /// What `asked` was computed from, until a record of the first format has been rewritten.
    pub first_format_spec: Option<Arc<InferenceServiceSpec>>,
}

/// An edit of the pods leads to `OnTrial`, and then to `Starting` and `Proven`. From either of the first two a template
/// that has a fallback can be `RolledBack`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A few new pods run beside the old ones, which stay. `fallback` is the last template that was proven.
    OnTrial {
        fallback: Template,
        /// Of the resource, when the trial began.
        generation: i64,
        /// When a canary's first pod was ready.
        since: Option<Timestamp>,
    },
    /// New pods take the place of any old ones.
    Starting { fallback: Option<Template> },
    /// Its pods have served, and no older ones are left.
    Proven,
    /// The spec's own revision, named `failed`, did not start or did worse. The current template is the one that served before it.
    RolledBack { failed: Option<String>, cause: String },
}

impl Record {
    pub fn fallback(&self) -> Option<&Template> {
        match &self.phase {
            Phase::OnTrial { fallback, .. } => Some(fallback),
            Phase::Starting { fallback } => fallback.as_ref(),
            Phase::Proven | Phase::RolledBack { .. } => None,
        }
    }

    /// What the current template is judged against. A restart's pods are of the same template, and are not judged.
    pub fn baseline(&self) -> Option<&Template> {
        self.fallback().filter(|fallback| fallback.revision.hash != self.current.revision.hash)
    }

    pub fn is_on_trial(&self) -> bool {
        matches!(self.phase, Phase::OnTrial { .. })
    }

    pub fn is_proven(&self) -> bool {
        matches!(self.phase, Phase::Proven | Phase::RolledBack { .. })
    }

    pub fn disk_to_request(&self, spec: &InferenceServiceSpec) -> Option<u64> {
        self.model_sizes.iter().find_map(|size| size.to_request(spec))
    }

    pub fn last_proven(&self) -> Option<&Template> {
        if self.is_proven() { Some(&self.current) } else { self.fallback() }
    }
}
