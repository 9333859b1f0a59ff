//! Brings the spec's settings to running pods, and keeps requests from the pods that do not check the spec's keys.

use std::cell::LazyCell;
use std::sync::Arc;

use weir_crds::{InferenceServiceSpec, ONLY_CALLERS};
use weir_protocol::adapters::Adapter;
use weir_protocol::settings::{self, Keys};

use crate::build::settings::{keys_label, own_keys, settings_text};
use crate::model::observed::{Observed, SecretKeys};
use crate::model::plan::PodPatch;
use crate::model::pod::Pod;
use crate::model::record::Record;
use crate::model::replica::Replica;

/// So that a large service's patches do not hold up a change of its count. The rest follow with the next plans.
const MAX_PATCHES: usize = 32;

pub struct Delivery {
    pub patches: Vec<PodPatch>,
    /// The label that the Service must select pods by, if it must.
    pub keys_label: Option<String>,
    /// Every sidecar that reports has taken up the spec's settings.
    pub is_complete: bool,
}

struct SettingsText {
    text: Arc<str>,
    id: String,
}

/// How far the spec's settings have come on their way to one pod.
enum Progress<'a> {
    /// The pod takes no settings, or keeps its keys while their Secret cannot be read.
    LeftAlone,
    Unwritten(&'a SettingsText),
    /// They are in its annotation.
    Written,
    /// Its sidecar has reported them.
    InForce,
}

/// Whether the pod cannot be made to check the spec's keys. `patches_fail` if pods cannot be given their settings.
pub fn is_filtered_out(spec: &InferenceServiceSpec, pod: &Pod, patches_fail: bool) -> bool {
    let lacks_keys = spec.key_source().is_some_and(|secret| !pod.checks(secret));
    lacks_keys && (patches_fail || !pod.revision.takes_settings)
}

/// `records` are the Deployment's present one and its next.
pub fn deliver(
    observed: &Observed<'_>,
    spec: &InferenceServiceSpec,
    replicas: &[Replica<'_>],
    records: [Option<&Record>; 2],
) -> Delivery {
    let secret = spec.key_source();
    let text_for = |mounts_secret, kept_adapters: Option<&[Adapter]>| {
        let keys = secret.map_or(Keys::Open, |it| if mounts_secret { own_keys(it) } else { listed_keys(observed, it) });
        let text = settings_text(observed.resource, spec, &observed.installation.pods, keys, kept_adapters);
        SettingsText { id: settings::id(&text), text: text.into() }
    };
    let for_mounting_pods = LazyCell::new(|| text_for(true, None));
    let for_other_pods = LazyCell::new(|| text_for(false, None));
    let knows_keys = secret == Some(ONLY_CALLERS) || matches!(observed.readings.secret, Some(SecretKeys::Digests(_)));
    let selected_label = observed.objects.service.as_ref().and_then(|service| service.keys_label.as_deref());

    let keys_label = secret.filter(|secret| must_filter(secret, replicas, records)).map(keys_label);
    let mut delivery = Delivery { patches: Vec::new(), keys_label, is_complete: true };
    for replica in replicas {
        let pod = replica.pod;
        let mounts_secret = secret.is_some_and(|secret| pod.revision.mounts(secret));
        let checks_secret = secret.is_some_and(|secret| pod.checks(secret));
        let of_other_model = pod.adapters.as_deref().filter(|own| own.base != spec.model.source).map(|own| {
            records
                .into_iter()
                .flatten()
                .flat_map(|record| &record.adapters)
                .find(|it| it.base == own.base)
                .unwrap_or(own)
        });
        let own_text = of_other_model.map(|adapters| text_for(mounts_secret, Some(&adapters.listed)));
        let progress = match &own_text {
            _ if !pod.revision.takes_settings || (!mounts_secret && checks_secret && !knows_keys) => {
                Progress::LeftAlone
            }
            Some(text) => progress(replica, text),
            None if mounts_secret => progress(replica, &for_mounting_pods),
            None => progress(replica, &for_other_pods),
        };
        delivery.is_complete &= match progress {
            Progress::LeftAlone | Progress::InForce => true,
            Progress::Written => replica.is_draining() || replica.report.is_none(),
            Progress::Unwritten(_) => replica.is_draining(),
        };

        // A pod that gets requests already keeps them while its keys are on their way. Any other must have them first.
        let gets_requests = selected_label.is_none_or(|label| pod.labels.contains_key(label));
        let deserves_label = match progress {
            Progress::InForce => true,
            Progress::LeftAlone => checks_secret,
            Progress::Written => mounts_secret || gets_requests,
            Progress::Unwritten(_) => gets_requests,
        };
        let wanted_label = delivery.keys_label.as_deref();
        // The label that the Service still selects by stays until it no longer does.
        let is_stale = |label: &&str| Some(*label) != wanted_label && Some(*label) != selected_label;
        let patch = PodPatch {
            pod: pod.name.clone(),
            settings: if let Progress::Unwritten(settings) = progress { Some(settings.text.clone()) } else { None },
            pin: None,
            add_label: wanted_label.filter(|label| deserves_label && !pod.labels.contains_key(*label)).map(Into::into),
            remove_labels: pod.keys_labels().filter(is_stale).map(Into::into).collect(),
        };
        if !patch.is_empty() && delivery.patches.len() < MAX_PATCHES {
            delivery.patches.push(patch);
        }
    }
    delivery
}

/// Whether some pod does not check this Secret's keys, or a new one would not. The Service then selects pods by a label,
/// so such a pod is left out even while no operator runs, or while the pod cannot be patched.
fn must_filter(secret: &str, replicas: &[Replica<'_>], records: [Option<&Record>; 2]) -> bool {
    let mut pods = replicas.iter().filter(|replica| !replica.is_draining()).map(|replica| replica.pod);
    // Kubernetes replaces an old pod from its own template until the rollout has finished.
    let mut templates =
        records.into_iter().flatten().flat_map(|record| record.fallback().into_iter().chain([&record.current]));
    pods.any(|pod| !pod.checks(secret)) || templates.any(|template| !template.revision.mounts(secret))
}

fn progress<'a>(replica: &Replica<'_>, wanted: &'a SettingsText) -> Progress<'a> {
    if replica.pod.settings_id.as_ref() != Some(&wanted.id) {
        Progress::Unwritten(wanted)
    } else if replica.report.is_some_and(|report| report.settings.as_ref() == Some(&wanted.id)) {
        Progress::InForce
    } else {
        Progress::Written
    }
}

/// With none while the Secret cannot be read.
fn listed_keys(observed: &Observed<'_>, secret: &str) -> Keys {
    if secret == ONLY_CALLERS {
        return Keys::Callers;
    }
    let digests = match &observed.readings.secret {
        Some(SecretKeys::Digests(digests)) => digests.to_vec(),
        Some(SecretKeys::Unreadable(_)) | None => Vec::new(),
    };
    Keys::Listed { secret: secret.into(), salt: observed.resource.uid.clone(), digests }
}
