//! The size of a model that each pod downloads to its node's disk. Only a pod that has begun to can tell it.

use serde::{Deserialize, Serialize};
use weir_crds::InferenceServiceSpec;
use weir_protocol::source::identity;

/// A smaller model fills no disk, and a larger figure is no model's.
const BELIEVED_BYTES: std::ops::Range<u64> = (1 << 30)..(16 << 40);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelSize {
    /// The [`identity`] of the model that was measured.
    model: String,
    bytes: u64,
}

impl ModelSize {
    /// `None` if it is not worth a request.
    pub fn new(spec: &InferenceServiceSpec, bytes: u64) -> Option<Self> {
        (BELIEVED_BYTES.contains(&bytes) && spec.model.cache_claim.is_none())
            .then(|| Self { model: model_of(spec), bytes })
    }

    /// The disk that a pod of this spec should request. `None` for another model, a cached one, or a spec that asks
    /// for its own.
    pub fn to_request(&self, spec: &InferenceServiceSpec) -> Option<u64> {
        let of_sidecar = spec.pod.as_ref().and_then(|pod| pod.sidecar_resources.as_ref());
        let mut resources = spec.engine.resources.iter().chain(of_sidecar);
        let has_own = resources.any(|it| it.requests.contains_key(DISK) || it.limits.contains_key(DISK));
        (!has_own && spec.model.cache_claim.is_none() && self.model == model_of(spec)).then_some(self.bytes)
    }
}

/// Kubernetes' name for a node's disk.
pub const DISK: &str = "ephemeral-storage";

fn model_of(spec: &InferenceServiceSpec) -> String {
    identity(&spec.model.source, spec.model.sha256.as_deref())
}
