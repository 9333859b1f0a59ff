//! Brings the spec's settings to running pods, and keeps requests from the pods that do not check the spec's keys.

use std::cell::LazyCell;
use std::sync::Arc;

use weir_crds::InferenceServiceSpec;
use weir_protocol::settings::{self, Keys};

use crate::build::settings::settings_text;
use crate::model::observed::{Observed, SecretKeys};
use crate::model::plan::PodPatch;
use crate::model::pod::Pod;
use crate::model::record::Record;
use crate::model::replica::Replica;

/// So that a large service's patches do not hold up a change of its count. The rest follow with the next plans.
const MAX_PATCHES: usize = 32;

/// Whether the Service must select pods by their label, because some pod, or a new one, does not mount the spec's Secret.
/// A new pod is then left out until it has its keys, even while no operator runs.
fn must_filter(spec: &InferenceServiceSpec, replicas: &[Replica<'_>], records: [Option<&Record>; 2]) -> bool {
    let Some(secret) = &spec.api_key_secret else { return false };
    let of_pods = replicas.iter().filter(|replica| !replica.is_draining()).map(|replica| &replica.pod.revision);
    let of_templates = records.into_iter().flatten().map(|record| &record.current.revision);
    of_pods.chain(of_templates).any(|revision| !revision.mounts(secret))
}

/// Whether the pod cannot be made to check the spec's keys. `patches_fail` if pods cannot be given their settings.
pub fn is_filtered_out(spec: &InferenceServiceSpec, pod: &Pod, patches_fail: bool) -> bool {
    let Some(secret) = &spec.api_key_secret else { return false };
    let is_untold = patches_fail && pod.listed_secret.as_ref() != Some(secret);
    !pod.revision.mounts(secret) && (!pod.revision.takes_settings || is_untold)
}

pub struct Delivery {
    pub patches: Vec<PodPatch>,
    /// See [`must_filter`].
    pub filters_pods: bool,
    /// Every sidecar that reports has taken up the spec's settings.
    pub is_complete: bool,
}

struct SettingsText {
    text: Arc<str>,
    id: String,
}

/// `records` are the Deployment's present one and its next.
pub fn deliver(
    observed: &Observed<'_>,
    spec: &InferenceServiceSpec,
    replicas: &[Replica<'_>],
    records: [Option<&Record>; 2],
) -> Delivery {
    let filters_pods = must_filter(spec, replicas, records);
    let secret = spec.api_key_secret.as_ref();
    let text_with = |keys| {
        let text = settings_text(spec, keys);
        SettingsText { id: settings::id(&text), text: text.into() }
    };
    let for_mounting_pods = LazyCell::new(|| text_with(Keys::Mounted));
    let for_other_pods = LazyCell::new(|| text_with(secret.map_or(Keys::Open, |secret| listed_keys(observed, secret))));
    let knows_keys = matches!(observed.readings.secret, Some(SecretKeys::Digests(_)));
    let is_filtering = observed.objects.service.as_ref().is_some_and(|service| service.filters_pods);

    let mut delivery = Delivery { patches: Vec::new(), filters_pods, is_complete: true };
    for replica in replicas {
        let pod = replica.pod;
        let mounts_secret = secret.is_some_and(|secret| pod.revision.mounts(secret));
        // While the Secret cannot be read, a pod keeps the keys that it has been given. Any other pod gets none.
        let keeps_keys = !mounts_secret && !knows_keys && secret.is_some() && pod.listed_secret.as_ref() == secret;
        let wanted = if !pod.revision.takes_settings || keeps_keys {
            None
        } else if mounts_secret {
            Some(&*for_mounting_pods)
        } else {
            Some(&*for_other_pods)
        };
        let unwritten = wanted.filter(|wanted| pod.settings_id.as_ref() != Some(&wanted.id));
        let reported = replica.report.and_then(|report| report.settings.as_ref());
        let is_in_force = unwritten.is_none() && reported.is_some() && reported == pod.settings_id.as_ref();
        if wanted.is_some() && !is_in_force && !replica.is_draining() {
            delivery.is_complete &= unwritten.is_none() && replica.report.is_none();
        }

        // A pod that gets requests already keeps them while its keys are on their way. Any other must have its keys first.
        let gets_requests = pod.has_keys_label() || !is_filtering;
        let has_keys_label = match filters_pods {
            true => mounts_secret || (pod.revision.takes_settings && (gets_requests || is_in_force)),
            false => pod.has_keys_label() && is_filtering,
        };
        let is_changed = unwritten.is_some() || has_keys_label != pod.has_keys_label();
        if is_changed && delivery.patches.len() < MAX_PATCHES {
            let settings = unwritten.map(|settings| settings.text.clone());
            delivery.patches.push(PodPatch { pod: pod.name.clone(), settings, has_keys_label });
        }
    }
    delivery
}

fn listed_keys(observed: &Observed<'_>, secret: &str) -> Keys {
    let digests = match &observed.readings.secret {
        Some(SecretKeys::Digests(digests)) => digests.to_vec(),
        Some(SecretKeys::Unreadable(_)) | None => Vec::new(),
    };
    Keys::Listed { secret: secret.into(), salt: observed.resource.uid.clone(), digests }
}
