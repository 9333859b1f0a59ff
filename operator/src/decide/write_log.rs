//! What the leader has written for one service, and what has failed. A follower knows only what status says.

use std::sync::Arc;
use std::time::Duration;

use weir_crds::Decision;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use super::retry::Retry;
use crate::model::children::{Deployment, Versions};
use crate::model::observed::Observed;
use crate::model::outcomes::{Applied, Outcome, WrittenStatus};
use crate::model::plan::Children;
use crate::model::resource::Resource;

/// The cache shows a write well within this.
const CACHE_LAG: Duration = Duration::from_secs(5);
const LONGEST_APPLY_PAUSE: Duration = Duration::from_secs(15);
/// Requests wait on the count and on a pod's keys.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct WriteLog {
    /// What the API server holds.
    pub status: WrittenStatus,
    pub status_written_at: Duration,
    /// Changes of count that status does not hold yet.
    pub unwritten_decisions: Vec<Decision>,
    /// The latest spec whose children are known to have been applied.
    pub applied_generation: Option<i64>,
    /// The spec whose children could not be applied.
    failed_generation: Option<i64>,
    applied: Option<Box<Applied>>,
    /// What was last asked for, while the children are not as they should be.
    attempted: Option<Box<Applied>>,
    deployment: Option<WrittenDeployment>,
    pub children: Retry,
    pub hand_over: Retry,
    pub pods: Retry,
    pub groups: Retry,
    pub count: Retry,
    pub sides: Retry,
    /// A write to the sides shows in the pods only a moment later.
    pub sides_due_at: Duration,
}

#[derive(Debug)]
struct WrittenDeployment {
    deployment: Arc<Deployment>,
    at: Duration,
}

impl WriteLog {
    /// Carries on from the status that the resource has, whoever wrote it.
    pub fn from_status(resource: &Resource) -> Self {
        let generation = resource.status.observed_generation;
        let mut log = Self { status: cached_status(resource), applied_generation: generation, ..Self::default() };
        if let Some(failure) = shown_write_failure(resource).filter(|_| generation == resource.generation) {
            log.children = Retry::Failed { failure, pause: Duration::from_secs(1), due_at: Duration::ZERO };
            log.failed_generation = generation;
        }
        log
    }

    pub fn note_outcomes(&mut self, observed: &Observed<'_>) {
        let Observed { now, resource, ref outcomes, .. } = *observed;
        self.hand_over.note(outcomes.hand_over.as_ref(), now, LONGEST_PAUSE);
        self.pods.note(outcomes.pods.as_ref(), now, LONGEST_PAUSE);
        self.groups.note(outcomes.groups.as_ref(), now, LONGEST_PAUSE);
        self.sides.note(outcomes.sides.as_ref(), now, LONGEST_APPLY_PAUSE);
        if let Some(applied) = self.children.note(outcomes.children.as_ref(), now, LONGEST_APPLY_PAUSE) {
            self.applied_generation = applied.children.generation;
            self.applied = Some(Box::new(applied.clone()));
        } else if matches!(outcomes.children, Some(Outcome::Failed(_))) {
            self.applied = None;
            self.failed_generation = self.attempted.as_ref().and_then(|attempted| attempted.children.generation);
        }
        // The edit may have mended it.
        if self.failed_generation != resource.generation {
            self.children = Retry::Clear;
        }
        if let Some(Some(decision)) = self.count.note(outcomes.count.as_ref(), now, LONGEST_PAUSE) {
            self.unwritten_decisions.push(decision.clone());
        }
        if let Some(deployment) = &outcomes.deployment {
            self.deployment = Some(WrittenDeployment { deployment: deployment.clone(), at: now });
        }

        if let Some(Outcome::Done(written)) = &outcomes.status {
            self.status = written.clone();
            self.status_written_at = now;
        }
        // Someone else has written to the resource, perhaps to its status.
        let has_caught_up = match &self.status.superseded_version {
            Some(superseded) => resource.version != *superseded && now >= self.status_written_at + CACHE_LAG,
            None => true,
        };
        if has_caught_up && resource.version != self.status.version {
            self.status = cached_status(resource);
        }
        // One copy of a status is enough: thousands of services each have one.
        if !Arc::ptr_eq(&self.status.status, &resource.status) && self.status.status == resource.status {
            self.status.status = resource.status.clone();
        }
        self.unwritten_decisions.retain(|decision| !self.status.status.decisions.contains(decision));
    }

    /// The `cached` Deployment, or a later one that a write has returned.
    pub fn latest_deployment(&mut self, cached: Option<&Arc<Deployment>>, now: Duration) -> Option<Arc<Deployment>> {
        self.deployment.take_if(|written| match cached {
            Some(cached) if cached.child.uid == written.deployment.child.uid => {
                cached.generation >= written.deployment.generation
            }
            _ => now >= written.at + CACHE_LAG,
        });
        self.deployment.as_ref().map(|written| &written.deployment).or(cached).cloned()
    }

    /// Whether to apply the children now. They are applied only when they or the wish for them have changed.
    pub fn should_apply(&mut self, children: &Children, versions: Versions, now: Duration) -> bool {
        let is_this = |known: &Option<Box<Applied>>| {
            known.as_ref().is_some_and(|known| known.children == *children && known.versions == versions)
        };
        if is_this(&self.applied) {
            self.attempted = None;
            return false;
        }
        if !is_this(&self.attempted) {
            self.attempted = Some(Box::new(Applied { children: children.clone(), versions }));
            self.children.hurry();
        }
        self.children.is_due(now)
    }

    /// A write that is failing, and that keeps the spec from the pods.
    pub fn spec_failure(&self) -> Option<&Failure> {
        self.hand_over.failure().or(self.children.failure()).or(self.pods.failure()).or(self.sides.failure())
    }
}

fn cached_status(resource: &Resource) -> WrittenStatus {
    WrittenStatus { status: resource.status.clone(), version: resource.version.clone(), superseded_version: None }
}

/// Only an operator that writes meets these faults. The others learn of them from status.
fn shown_write_failure(resource: &Resource) -> Option<Failure> {
    let shown = resource.status.reason.as_deref()?;
    let mut reasons = [Reason::NameTaken, Reason::InvalidSpec, Reason::ApplyFailed].into_iter();
    let reason = reasons.find(|reason| reason.to_string() == shown)?;
    Some(Failure::new(reason, resource.status.message.clone()?))
}
