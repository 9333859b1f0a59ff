//! The `InferenceService` resource: its types, defaults and validation.
//!
//! Doc comments on fields become the text of `kubectl explain`. After changing anything here, run `make crds`.

mod accelerator;
mod defaults;
mod definition;
mod engine;
mod model;
mod pod;
mod reference;
mod scaling;
mod spec;
mod status;
mod units;

pub use accelerator::{Gpus, has_gpus, is_gpu};
pub use definition::definition_yaml;
pub use engine::{Engine, EngineKind, ResourceClaim};
pub use model::Model;
pub use pod::{Pod, Volume};
pub use reference::reference;
pub use scaling::{Mode, Scaling, Target};
pub use spec::{Health, InferenceService, InferenceServiceSpec, Queue, Rollout};
pub use status::{
    Decision, GpuStatus, InferenceServiceStatus, Learned, Load, PodStatus, RevisionState, RevisionStatus, STAGES,
};
pub use units::{Duration, Quantity, Resources};

/// On every pod and child of a resource, with the resource's name as its value.
pub const SERVICE_LABEL: &str = "serving.weir.dev/service";
