//! `status.trial` and `status.history`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use weir_crds::{
    Canary, InferenceServiceStatus, PastRollout, Promotion, RevisionState, RevisionStatus, TrialFigures, TrialStatus,
};

use super::findings::shortened;
use crate::decide::canary;
use crate::decide::running::Running;
use crate::model::record::Phase;
use crate::model::replica::{Replica, how_many};

const MAX_HISTORY: usize = 8;
/// A revision is called slower from this ratio, and so many answers on each side.
const SLOWER_FROM: f64 = 1.25;
const FEWEST_ANSWERS: i64 = 10;

/// `figures` are those of the new side and the old.
pub fn trial(
    running: &Running<'_>,
    canary: Option<&Canary>,
    figures: Option<[TrialFigures; 2]>,
) -> Option<Box<TrialStatus>> {
    let [new, old] = figures?;
    let waits_for = waits_for(running, &running.record()?.phase, canary);
    Some(Box::new(TrialStatus {
        revision: running.revision.as_ref()?.name(),
        canary_percent: canary.map(|canary| canary::percent_now(canary, running).cast_signed()),
        message: [Some(waits_for), slowness(&new, &old)].into_iter().flatten().collect::<Vec<_>>().join(" "),
        new,
        old,
    }))
}

fn waits_for(running: &Running<'_>, phase: &Phase, canary: Option<&Canary>) -> String {
    let ready =
        |is_outdated| how_many(&running.replicas, |replica| replica.is_outdated == is_outdated && replica.is_ready());
    let lacks_room = running.replicas.iter().filter_map(Replica::fault).any(|fault| fault.reason.is_shortage());
    let words = match (phase, canary) {
        _ if running.size.count == 0 => "It has no pod until the service wakes or is scaled up.",
        (_, Some(_)) if ready(false) == 0 && ready(true) == 1 && lacks_room => {
            "A canary never takes the last old pod's place. Make room for one more pod, or remove rollout.canary."
        }
        _ if ready(false) == 0 => "None of its pods is ready.",
        (_, Some(Canary { promote: Promotion::Manual, .. })) => "It waits for `kubectl weir rollout promote`.",
        (Phase::OnTrial { since: Some(since), .. }, Some(canary)) => {
            let time = since.saturating_add(canary.duration.get()).unwrap_or(*since);
            return format!("It is promoted once it has answered enough, and not before {time:.0}.");
        }
        (Phase::OnTrial { .. }, _) => "The old pods stay until it has answered enough.",
        _ if ready(true) == 0 => "It has replaced the old pods, and is judged until it has answered enough.",
        _ => "It is replacing the old pods, and is still being judged.",
    };
    words.into()
}

fn slowness(new: &TrialFigures, old: &TrialFigures) -> Option<String> {
    if new.answered.min(old.answered) < FEWEST_ANSWERS {
        return None;
    }
    let first_token = new.time_to_first_token_seconds.zip(old.time_to_first_token_seconds);
    // A few milliseconds are noise, whatever their ratio.
    let first_token = first_token.filter(|&(new, old)| new > old * SLOWER_FROM + 0.02);
    let pace = new.request_tokens_per_second.zip(old.request_tokens_per_second);
    let pace = pace.filter(|&(new, old)| new * SLOWER_FROM < old);
    let findings = [
        first_token.map(|(new, old)| format!("first tokens take {new:.2} s against {old:.2}")),
        pace.map(|(new, old)| format!("an answer gets {new:.1} tokens/s against {old:.1}")),
    ];
    let findings: Vec<_> = findings.into_iter().flatten().collect();
    (!findings.is_empty()).then(|| format!("It is slower: {}.", findings.join(", and ")))
}

/// `previous` is the status that the resource has.
pub fn history(running: &Running<'_>, previous: &InferenceServiceStatus, time: Timestamp) -> Vec<PastRollout> {
    let mut history = previous.history.clone();
    history.extend(just_ended(running, previous, time));
    history.drain(..history.len().saturating_sub(MAX_HISTORY));
    history
}

fn just_ended(running: &Running<'_>, previous: &InferenceServiceStatus, time: Timestamp) -> Option<PastRollout> {
    let (record, current) = running.record().zip(running.revision.as_ref())?;
    let past = |revision, rolled_back, message| PastRollout { revision, time: Time(time), rolled_back, message };
    match &record.phase {
        Phase::RolledBack { failed: Some(failed), cause } => {
            // The same revision may be tried, and fail, again.
            let is_shown = |it: &RevisionStatus| it.name == *failed && it.state == Some(RevisionState::RolledBack);
            let is_known = previous.revisions.first().is_some_and(is_shown)
                && previous.history.last().is_some_and(|last| last.revision == *failed);
            (!is_known).then(|| past(failed.clone(), true, Some(shortened(cause))))
        }
        // A restart that has not been acted on yet is no rollout that has ended.
        Phase::Proven if record.restarted_at == current.restarted_at => {
            let name = current.name();
            let is_known =
                previous.history.iter().rfind(|it| !it.rolled_back).is_some_and(|last| last.revision == name);
            let message = || previous.trial.as_deref().filter(|trial| trial.revision == name).and_then(summary);
            (!is_known).then(|| past(name.clone(), false, message()))
        }
        _ => None,
    }
}

fn summary(TrialStatus { new, old, .. }: &TrialStatus) -> Option<String> {
    let of = |side: &TrialFigures| format!("{} of {}", side.failed, side.failed.saturating_add(side.answered));
    let slowness = slowness(new, old).map(|words| format!(" {words}")).unwrap_or_default();
    (new.answered > 0).then(|| format!("It failed {} requests, and the old pods {}.{slowness}", of(new), of(old)))
}

/// What to tell in an Event, if a rollout has replaced older pods since `written`. A rollback changes the level.
pub fn news(written: &InferenceServiceStatus, status: &InferenceServiceStatus) -> Option<String> {
    let last = status.history.last().filter(|last| !last.rolled_back)?;
    let is_new = written.history.last().is_some_and(|known| known != last);
    let message = last.message.as_ref().map(|message| format!(" {message}")).unwrap_or_default();
    is_new.then(|| format!("Revision {} has replaced the old pods.{message}", last.revision))
}
