//! Where a service's rollout stands. It is kept on the Deployment, so every operator knows it.

use std::sync::Arc;

use weir_crds::InferenceServiceSpec;

use super::digests::SpecDigests;
use super::model_size::ModelSize;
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
    /// What `asked` was computed from, until a record of the first format has been rewritten.
    pub first_format_spec: Option<Arc<InferenceServiceSpec>>,
}

/// An edit of the pods leads to `Starting`. From there a template is `Proven` or, if it has a fallback, `RolledBack`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// `fallback` is the last template that was proven.
    Starting { fallback: Option<Template> },
    /// Its pods have served, and no older ones are left.
    Proven,
    /// The spec's own revision, named `failed`, did not start. The current template is the one that served before it.
    RolledBack { failed: Option<String>, cause: String },
}

impl Record {
    pub fn fallback(&self) -> Option<&Template> {
        match &self.phase {
            Phase::Starting { fallback } => fallback.as_ref(),
            Phase::Proven | Phase::RolledBack { .. } => None,
        }
    }

    pub fn disk_to_request(&self, spec: &InferenceServiceSpec) -> Option<u64> {
        self.model_sizes.iter().find_map(|size| size.to_request(spec))
    }

    pub fn last_proven(&self) -> Option<&Template> {
        match &self.phase {
            Phase::Starting { fallback } => fallback.as_ref(),
            Phase::Proven | Phase::RolledBack { .. } => Some(&self.current),
        }
    }
}
