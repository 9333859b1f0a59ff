//! `status.revisions`.

use weir_crds::{InferenceServiceSpec, InferenceServiceStatus, RevisionState, RevisionStatus};
use weir_protocol::failure::Failure;

use super::findings::shortened;
use crate::decide::learned::significant;
use crate::decide::rates::Rates;
use crate::model::children::Deployment;
use crate::model::record::{Phase, Record};
use crate::model::replica::Replica;
use crate::model::revision::Revision;

const MAX_REVISIONS: usize = 8;

/// `previous` is the status that the resource has.
pub fn list(
    spec: &InferenceServiceSpec,
    deployment: Option<&Deployment>,
    replicas: &[Replica<'_>],
    rates: &Rates,
    previous: &InferenceServiceStatus,
) -> Vec<RevisionStatus> {
    let current = deployment.and_then(Deployment::revision);
    let record = deployment.and_then(|deployment| deployment.record.as_ref());
    let mut revisions: Vec<&Revision> = current.iter().collect();
    // Listed even with no pod, since it may yet come back.
    let fallback = record.and_then(Record::fallback);
    let of_pods = replicas.iter().map(|replica| &replica.pod.revision);
    for revision in of_pods.chain(fallback.map(|template| &template.revision)) {
        if revisions.len() < MAX_REVISIONS - 1 && !revisions.iter().any(|known| known.is_same(revision)) {
            revisions.push(revision);
        }
    }

    let current_serves = replicas.iter().any(|replica| !replica.is_outdated && replica.is_serving());
    let has_no_replicas = deployment.is_some_and(|deployment| deployment.size.count == 0);
    let is_proven = record.is_none_or(Record::is_proven);
    let is_on_trial = record.is_some_and(Record::is_on_trial);
    let mut list = Vec::new();
    for revision in revisions {
        let mut entry = describe(revision, spec, replicas, rates);
        let is_current = current.as_ref().is_some_and(|current| current.is_same(revision));
        entry.state = Some(match is_current {
            true if entry.ready_replicas > 0 && is_on_trial && spec.canary().is_some() => RevisionState::Canary,
            true if entry.ready_replicas > 0 || (is_proven && has_no_replicas) => RevisionState::Serving,
            true => RevisionState::Starting,
            false if entry.ready_replicas > 0 && (is_on_trial || !current_serves) => RevisionState::Serving,
            false => RevisionState::Retiring,
        });
        if is_current && entry.replicas == 0 {
            let earlier = previous.revisions.iter().find(|earlier| earlier.name == entry.name);
            if let Some(rejection) = deployment.and_then(|deployment| deployment.rejection.as_ref()) {
                explain(&mut entry, rejection);
            } else if let Some(earlier) = earlier.filter(|earlier| has_no_replicas && earlier.ready_replicas == 0) {
                // Its pods have gone, and the reason that they failed has not.
                entry.reason.clone_from(&earlier.reason);
                entry.message.clone_from(&earlier.message);
            }
        }
        list.push(entry);
    }

    if let Some(Phase::RolledBack { failed, cause }) = record.map(|record| &record.phase) {
        let name = failed.clone().unwrap_or_else(|| "unknown".into());
        let index = list.iter().skip(1).position(|entry| entry.name == name);
        let mut entry =
            index.map_or_else(|| RevisionStatus { name, ..Default::default() }, |index| list.remove(index + 1));
        entry.state = Some(RevisionState::RolledBack);
        match Failure::parse(cause) {
            Some(failure) => explain(&mut entry, &failure),
            None => entry.message = Some(shortened(cause)),
        }
        list.insert(0, entry);
    }
    list
}

/// Why the pods of the current revision did not start, after they have gone.
pub fn last_fault(revisions: &[RevisionStatus]) -> Option<Failure> {
    let current = revisions.iter().find(|entry| entry.state != Some(RevisionState::RolledBack))?;
    Failure::parse(&format!("{}: {}", current.reason.as_ref()?, current.message.as_ref()?))
}

/// All but its state.
fn describe(
    revision: &Revision,
    spec: &InferenceServiceSpec,
    replicas: &[Replica<'_>],
    rates: &Rates,
) -> RevisionStatus {
    let pods = || replicas.iter().filter(|replica| !replica.is_draining() && replica.pod.revision.is_same(revision));
    let costs = rates.costs(&revision.fingerprint);
    let api_key_secret = if revision.takes_settings { &spec.api_key_secret } else { &revision.mounted_secret };
    let mut entry = RevisionStatus {
        name: revision.name(),
        replicas: pods().count() as i32,
        ready_replicas: pods().filter(|replica| replica.is_serving()).count() as i32,
        slots: revision.slots.map(u32::cast_signed),
        api_key_secret: api_key_secret.clone(),
        prefill_tokens_per_second: costs.and_then(|costs| costs.prefill_tokens_per_second()).and_then(significant),
        decode_tokens_per_second: costs.and_then(|costs| costs.decode_tokens_per_second()).and_then(significant),
        ..RevisionStatus::default()
    };
    if entry.ready_replicas == 0
        && let Some(failure) = pods().find_map(|replica| replica.fault().or(replica.lock()))
    {
        explain(&mut entry, failure);
    }
    entry
}

fn explain(entry: &mut RevisionStatus, failure: &Failure) {
    entry.reason = Some(failure.reason.to_string());
    entry.message = Some(shortened(&failure.message));
}
