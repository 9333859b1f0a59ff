//! The revisions that run, side by side.

use weir_crds::{RevisionState, RevisionStatus, TrialFigures, TrialStatus};

use crate::output::{columns, plain};
use crate::service::Service;

/// One column of the table.
struct Side<'a> {
    revision: &'a RevisionStatus,
    figures: Option<&'a TrialFigures>,
    percent: Option<i32>,
}

type Cell = fn(&Side<'_>) -> Option<String>;

const ROWS: [(&str, Cell); 13] = [
    ("Revision", |side| Some(plain(&side.revision.name))),
    ("State", |side| Some(format!("{:?}", side.revision.state?))),
    ("Ready pods", |side| Some(format!("{} of {}", side.revision.ready_replicas, side.revision.replicas))),
    ("Share of requests", |side| Some(format!("{}%", side.percent?))),
    ("Answered", |side| Some(side.figures?.answered.to_string())),
    ("Failed", |side| Some(side.figures?.failed.to_string())),
    ("Crashes", |side| Some(side.figures?.crashes.to_string())),
    ("First token, s", |side| Some(format!("{:.3}", side.figures?.time_to_first_token_seconds?))),
    ("On time", |side| Some(format!("{:.1}%", side.figures?.on_time_percent?))),
    ("Tokens/s of an answer", |side| Some(format!("{:.1}", side.figures?.request_tokens_per_second?))),
    ("Slots of a pod", |side| Some(side.revision.slots?.to_string())),
    ("Prefill tokens/s of a pod", |side| Some(format!("{:.0}", side.revision.prefill_tokens_per_second?))),
    ("Decode tokens/s of a pod", |side| Some(format!("{:.0}", side.revision.decode_tokens_per_second?))),
];

pub fn describe(service: &Service) -> String {
    let status = &service.status;
    let trial = status.trial.as_deref();
    let shown = status.revisions.iter().enumerate().filter(|(place, revision)| *place < 2 || revision.replicas > 0);
    let sides: Vec<_> = shown.map(|(_, revision)| side(revision, trial)).collect();
    let row = |(title, cell): &(&str, Cell)| {
        let cells: Vec<_> = sides.iter().map(cell).collect();
        let is_known = cells.iter().any(Option::is_some);
        is_known.then(|| {
            [title.to_string()].into_iter().chain(cells.into_iter().map(|it| it.unwrap_or("-".into()))).collect()
        })
    };
    let rows: Vec<_> = ROWS.iter().filter_map(row).collect();
    format!("{}: {}\n\n{}", service.key(), plain(&headline(service)), columns(&rows, |column| column > 0))
}

fn side<'a>(revision: &'a RevisionStatus, trial: Option<&'a TrialStatus>) -> Side<'a> {
    match trial {
        Some(trial) if trial.revision == revision.name => {
            Side { revision, figures: Some(&trial.new), percent: trial.canary_percent }
        }
        Some(trial) => {
            Side { revision, figures: Some(&trial.old), percent: trial.canary_percent.map(|percent| 100 - percent) }
        }
        None => Side { revision, figures: None, percent: None },
    }
}

fn headline(service: &Service) -> String {
    let status = &service.status;
    let Some(first) = status.revisions.first().filter(|_| service.is_observed()) else {
        return "the operator has yet to act on the latest spec.".into();
    };
    let fault = first.reason.as_ref().zip(first.message.as_ref()).map(|(reason, words)| format!(" {reason}: {words}"));
    let (name, fault) = (&first.name, fault.unwrap_or_default());
    match &status.trial {
        _ if first.state == Some(RevisionState::RolledBack) => format!("revision {name} was rolled back.{fault}"),
        Some(trial) => format!("revision {name} is on trial. {}{fault}", trial.message),
        None => status.condition("UpToDate").map(|condition| condition.message.clone()).unwrap_or_default() + &fault,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::testing::service;

    #[test]
    fn a_canary_stands_beside_the_revision_before_it() {
        let status = "revisions: [{name: b, state: Canary, replicas: 1, readyReplicas: 1}, {name: a, state: Serving, replicas: 4, readyReplicas: 4}],
            trial: {revision: b, canaryPercent: 20, message: It waits., old: {answered: 800, failed: 0, crashes: 0},
                    new: {answered: 200, failed: 3, crashes: 0, timeToFirstTokenSeconds: 0.25}}";
        let expected = "\
            team/chat: revision b is on trial. It waits.\n\n\
            Revision                b        a\n\
            State              Canary  Serving\n\
            Ready pods         1 of 1   4 of 4\n\
            Share of requests     20%      80%\n\
            Answered              200      800\n\
            Failed                  3        0\n\
            Crashes                 0        0\n\
            First token, s      0.250        -\n";
        assert_eq!(describe(&service("", status)), expected);
    }
}
