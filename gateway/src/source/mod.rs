//! Where the gateway learns of services and their pods.

pub mod cluster;
pub mod file;

use weir_crds::{InferenceServiceSpec, Priority as SpecPriority, Queue, Target};
use weir_protocol::priority::Priority;
use weir_scaler::dispatch::Rules;

use crate::service::Settings;

fn settings(slots: u32, queue: &Queue, target: &Target, needs_key: bool) -> Settings {
    Settings {
        rules: Rules { slots, max_queue: queue.max_length, target: target.time_to_first_token.get() },
        max_wait: queue.max_wait.get(),
        max_priority: match queue.max_priority {
            SpecPriority::Low => Priority::Low,
            SpecPriority::Normal => Priority::Normal,
            SpecPriority::High => Priority::High,
        },
        needs_key,
    }
}

/// `None` for a resource that has opted out.
fn settings_of(spec: &InferenceServiceSpec) -> Option<Settings> {
    spec.gateway.then(|| settings(spec.engine.slots(), &spec.queue, &spec.target(), spec.api_key_secret.is_some()))
}
