//! One revision's trial: what its pods and the old ones have done, and what follows from that.

use std::time::Duration;

use weir_protocol::adapters::AdapterState;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;
use weir_protocol::report::{LoadReport, Totals};
use weir_scaler::Target;
use weir_scaler::judge::{LONGEST_TRIAL, Sample};

use super::evidence::Evidence;
use super::pods::{SHORTEST_HANG, WatchedPods};
use crate::decide::reports::Counted;
use crate::model::replica::{Replica, how_many};

/// So many more crashes than the old pods have had are a verdict. Fewer are a doubt, for a while.
const CRASHES_TO_FAIL: u32 = 3;
const CRASH_DOUBT: Duration = Duration::from_secs(90);
/// A revision that turns away so many requests, and answers fewer, is of no use. One that rejects only some may be meant
/// to, as with a shorter context.
const TURNED_AWAY_TO_FAIL: u64 = 20;
/// A canary that gets more than so many times its share is late for that reason.
const FAIR_SHARE_MARGIN: f64 = 1.2;
/// A pod tries a failed adapter again within this.
const ADAPTER_PATIENCE: Duration = Duration::from_secs(30);

/// The latency that a canary must keep, while it gets no more than its `percent` of the requests.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub target: Target,
    pub percent: u32,
}

#[derive(Debug, Default)]
pub struct Trial {
    /// The name of the new one.
    pub revision: String,
    pub new: Evidence,
    pub old: Evidence,
    pods: WatchedPods,
    /// For how long some new pod has served.
    served: Duration,
    last_look: Duration,
    last_crash: Option<Duration>,
    /// Requests that the new pods have rejected, and the old ones have served.
    rejected: u64,
    adapter_failing_since: Option<Duration>,
}

/// The new pods and the old ones. Those of a revision that a later edit has overtaken are neither.
pub struct Sides<'a> {
    pub new: Vec<Replica<'a>>,
    pub old: Vec<Replica<'a>>,
}

impl Trial {
    pub fn new(revision: String, now: Duration) -> Self {
        Self { revision, last_look: now, ..Self::default() }
    }

    pub fn observe(&mut self, now: Duration, sides: &Sides<'_>, counted: &Counted<'_>, deadline: Option<Deadline>) {
        // A longer gap means that the operator itself was held up.
        let elapsed = (now - std::mem::replace(&mut self.last_look, now)).min(Duration::from_secs(2));
        if sides.new.iter().any(Replica::is_serving) {
            self.served += elapsed;
        }
        self.pods.keep_only(sides.new.iter().chain(&sides.old));
        // Lateness says nothing of a canary that still lacks pods, or whose caches are cold.
        let is_warm = sides.new.iter().all(|replica| replica.is_draining() || self.pods.is_warm(replica));
        let target = deadline.filter(|_| is_warm).map(|deadline| deadline.target.first_token);
        let crashes_before = self.new.crashes;
        let blame = counted.blame;
        self.rejected += blame.rejected;
        // Pods of the first release do not tell what they fail, so the new ones' own count would stand alone.
        let are_counts_alike = sides.old.iter().all(|replica| replica.pod.revision.takes_settings);
        for (replicas, evidence, blamed) in
            [(&sides.new, &mut self.new, blame.new), (&sides.old, &mut self.old, blame.old)]
        {
            let mut totals = Totals { failed: blamed, ..Totals::default() };
            let mut crashes = 0;
            for replica in replicas {
                let own = counted.of(&replica.pod.name);
                crashes += self.pods.observe(replica, &own, elapsed);
                totals = totals.plus(Totals { failed: if are_counts_alike { own.failed } else { 0 }, ..own });
            }
            if !self.served.is_zero() {
                evidence.add(now, &totals, crashes, target, how_many(replicas, Replica::is_serving));
            }
        }
        if self.new.crashes > crashes_before {
            self.last_crash = Some(now);
        }
        self.adapter_failing_since =
            self.adapter_failing_since.or(Some(now)).filter(|_| sides.lost_adapter().is_some());
    }

    pub fn fault(
        &self,
        now: Duration,
        sides: &Sides<'_>,
        baseline: Sample,
        deadline: Option<Deadline>,
    ) -> Option<Failure> {
        let Self { new, old, .. } = self;
        let percent = |sample: Sample| format!("{:.1}%", sample.bad_share() * 100.0);
        let hanging = |replicas| self.pods.hanging(replicas, old.usual_slot_time());
        let (reason, message) = if new.failures.is_clearly_worse_than(baseline) {
            let (failed, all) = (new.failed(), new.failed() + new.answered());
            // Clients that give up on a hang show as failures, and gateways must know that it is one.
            (
                if self.pods.is_any_silent(&sides.new) { Reason::EngineStalled } else { Reason::RequestsFailing },
                format!("They failed {failed} of {all} requests, and the old ones {}.", percent(baseline)),
            )
        } else if self.turned_away(baseline) >= TURNED_AWAY_TO_FAIL {
            let (refused, answered) = (self.turned_away(baseline), new.begun());
            (
                Reason::RequestsFailing,
                format!("They turned away {refused} requests that the old ones could serve, and answered {answered}."),
            )
        } else if new.crashes >= old.crashes + CRASHES_TO_FAIL {
            let message = format!("Their engines crashed {} times, and the old ones' {}.", new.crashes, old.crashes);
            (Reason::EngineCrashed, message)
        } else if let Some(pod) = hanging(&sides.new).filter(|_| hanging(&sides.old).is_none()) {
            (Reason::EngineStalled, format!("Pod {pod} took requests and answered none."))
        } else if let Some(adapter) = sides.lost_adapter()
            && self.adapter_failing_since.is_some_and(|since| now >= since + ADAPTER_PATIENCE)
        {
            (Reason::AdapterFailed, format!("They cannot load the adapter {adapter}, which the old ones serve."))
        } else if deadline.is_some_and(|deadline| self.misses(deadline)) {
            let (theirs, others) = (percent(new.lateness), percent(old.lateness));
            (Reason::TargetMissed, format!("{theirs} of their first tokens were late, and {others} of the old ones'."))
        } else {
            return None;
        };
        Some(Failure::new(reason, message))
    }

    /// With a 4xx, a 429 or a 503, none of which counts as a failure. It is 0 while they answer more than that.
    fn turned_away(&self, baseline: Sample) -> u64 {
        let answers_none = self.new.begun() == 0 && baseline.good >= TURNED_AWAY_TO_FAIL as f64;
        // An engine may be busy compiling kernels for its first requests.
        let unanswered = if answers_none && self.served >= SHORTEST_HANG { self.new.engine_failures() } else { 0 };
        Some(self.rejected + unanswered).filter(|&count| count > self.new.begun()).unwrap_or(0)
    }

    fn misses(&self, Deadline { target, percent }: Deadline) -> bool {
        let (new, old, allowed) = (self.new.lateness, self.old.lateness, 1.0 - target.attainment);
        let (own, others) = (self.new.answered() as f64, self.old.answered() as f64);
        let is_flooded = own > (own + others) * f64::from(percent) / 100.0 * FAIR_SHARE_MARGIN;
        new.bad_share() > allowed && old.bad_share() <= allowed && new.is_clearly_worse_than(old) && !is_flooded
    }

    pub fn has_passed(&self, now: Duration, sides: &Sides<'_>, baseline: Sample, is_idle: bool) -> bool {
        let new = self.new.failures;
        // A rollout that mends an outage must not be held up.
        if self.served >= LONGEST_TRIAL || (baseline.is_clearly_worse_than(new) && new.bad == 0.0) {
            return true;
        }
        let has_crashed =
            self.new.crashes > self.old.crashes && self.last_crash.is_some_and(|at| now < at + CRASH_DOUBT);
        let may_refuse_all =
            self.turned_away(baseline) > 0 || (self.new.answered() == 0 && self.new.engine_failures() > 0);
        let is_in_doubt =
            has_crashed || may_refuse_all || self.new.has_unweighed_failures() || self.pods.is_any_in_doubt(&sides.new);
        !is_in_doubt && !sides.lacks_adapter() && new.has_passed(baseline, self.served, is_idle)
    }
}

impl Sides<'_> {
    /// Each adapter that an old pod has loaded, with the report of each new pod that serves.
    fn adapters_to_keep(&self) -> impl Iterator<Item = (&str, &LoadReport)> {
        let of_old = self.old.iter().filter_map(|replica| replica.report).flat_map(LoadReport::loaded_adapters);
        let of_new = || self.new.iter().filter(|replica| replica.is_serving()).filter_map(|replica| replica.report);
        of_old.flat_map(move |name| of_new().map(move |report| (name, report)))
    }

    fn lacks_adapter(&self) -> bool {
        self.adapters_to_keep()
            .any(|(name, report)| report.adapters.iter().any(|it| it.name == name && it.state != AdapterState::Loaded))
    }

    fn lost_adapter(&self) -> Option<&str> {
        self.adapters_to_keep().find(|(name, report)| report.failed_adapter(name).is_some()).map(|(name, _)| name)
    }
}
