//! Judges a rollout's new pods against the old ones, over the same time.

mod comparison;
mod evidence;
mod pods;

use std::time::Duration;

use weir_crds::TrialFigures;
use weir_protocol::failure::Failure;
use weir_scaler::judge::Sample;

use super::reports::Counted;
use super::running::Running;
use crate::model::replica::Replica;
pub use comparison::Deadline;
use comparison::{Sides, Trial};

/// A service has no traffic once it has had none for this long.
const IDLE_AFTER: Duration = Duration::from_secs(60);
/// A new operator knows of any traffic within this.
const FIRST_LOOK: Duration = Duration::from_secs(5);
/// The time before a rollout counts for at most so many requests. They stand in for old pods that have gone.
const REMEMBERED_REQUESTS: f64 = 1000.0;
/// A revision that has served is taken to have answered so many, if nothing more is known.
const ASSUMED_ANSWERS: f64 = 20.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Worse(Failure),
    Undecided,
    /// Also when there is nothing to judge.
    Passed,
}

#[derive(Debug, Default)]
pub struct Judge {
    /// What callers got before the trial.
    past: Sample,
    active_until: Option<Duration>,
    trial: Option<Box<Trial>>,
}

impl Judge {
    pub fn rule(
        &mut self,
        now: Duration,
        running: &Running<'_>,
        counted: &Counted<'_>,
        deadline: Option<Deadline>,
    ) -> Ruling {
        let outcomes = counted.outcomes();
        let mut reports = running.replicas.iter().filter_map(|replica| replica.report);
        let is_active = outcomes.total() > 0 || reports.any(|report| report.in_flight() > 0);
        let active_until = self.active_until.get_or_insert(now + FIRST_LOOK);
        if is_active {
            *active_until = now + IDLE_AFTER;
        }
        let is_idle = now >= *active_until;

        let baseline = running.record().and_then(|record| record.baseline());
        let Some((baseline, revision)) = baseline.zip(running.revision.as_ref().map(|revision| revision.name())) else {
            self.trial = None;
            self.past.add(outcomes.served as f64, outcomes.failed as f64, running.size.count);
            self.past.limit_to(REMEMBERED_REQUESTS);
            return Ruling::Passed;
        };
        self.trial.take_if(|trial| trial.revision != revision);
        let trial = self.trial.get_or_insert_with(|| Trial::new(revision, now).into());
        let those =
            |is_one: &dyn Fn(&Replica<'_>) -> bool| running.replicas.iter().filter(|it| is_one(it)).cloned().collect();
        let sides = Sides {
            new: those(&|replica| !replica.is_outdated),
            old: those(&|replica| replica.pod.revision.hash == baseline.revision.hash),
        };
        trial.observe(now, &sides, counted, deadline);

        let mut baseline = trial.old.failures;
        if !sides.old.iter().any(Replica::is_serving) {
            baseline.good += self.past.good + ASSUMED_ANSWERS;
            baseline.bad += self.past.bad;
        }
        match trial.fault(now, &sides, baseline, deadline) {
            Some(fault) => Ruling::Worse(fault),
            None if trial.has_passed(now, &sides, baseline, is_idle) => Ruling::Passed,
            None => Ruling::Undecided,
        }
    }

    /// The new side's and the old side's.
    pub fn figures(&self) -> Option<[TrialFigures; 2]> {
        self.trial.as_ref().map(|trial| [trial.new.figures(), trial.old.figures()])
    }
}
