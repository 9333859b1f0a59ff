//! One task for each service: collect, apply, decide, grade, report. It alone writes that service's count and status,
//! and nothing that goes wrong in it reaches another's.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;
use weir_crds::{InferenceService, Mode};
use weir_protocol::failure::Failure;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_protocol::peak::RecentPeak;
use weir_protocol::report::Totals;
use weir_scaler::{Decision, Demand, History, Observation, Policy};

use crate::cache::{Guarded, Objects};
use crate::children::Settings;
use crate::collect::{self, Reports};
use crate::grade::{self, Facts};
use crate::pods::{self, Replica};
use crate::reconcile::{self, Reconciler};
use crate::status::{self, Findings, Publisher};

const ROUND_PERIOD: Duration = Duration::from_secs(1);
/// A change to an object starts a round early, but no sooner than this after the last.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Context {
    pub client: kube::Client,
    pub reports: reqwest::Client,
    pub settings: Settings,
    pub leading: watch::Receiver<bool>,
}

/// Runs until nothing of the service is left.
pub async fn run(context: Arc<Context>, mut changes: watch::Receiver<Objects>) {
    let mut supervisor: Option<Supervisor> = None;
    loop {
        let began = Instant::now();
        let objects = changes.borrow_and_update().clone();
        let resource = objects.resource().filter(|resource| resource.meta().deletion_timestamp.is_none());
        supervisor.take_if(|supervisor| supervisor.uid != resource.and_then(|resource| resource.uid()));
        if let Some(resource) = resource {
            let span = tracing::info_span!("service", namespace = resource.namespace(), name = resource.name_any());
            let round =
                supervisor.get_or_insert_with(|| Supervisor::new(resource.uid())).round(&context, resource, &objects);
            match timeout(ROUND_TIMEOUT, AssertUnwindSafe(round).catch_unwind()).instrument(span.clone()).await {
                Ok(Ok(Ok(()))) => {}
                // The cache was behind. It will catch up, and that starts a round.
                Ok(Ok(Err(kube::Error::Api(status)))) if status.is_conflict() || status.is_not_found() => {}
                Ok(Ok(Err(error))) => tracing::warn!(parent: &span, %error, "cannot write; trying again"),
                Ok(Err(_panic)) => supervisor = None,
                Err(_timeout) => tracing::warn!(parent: &span, "the API server did not answer; trying again"),
            }
        }
        sleep_until(began + SHORTEST_PERIOD).await;
        tokio::select! {
            changed = changes.changed() => if changed.is_err() { return },
            () = sleep_until(began + ROUND_PERIOD) => {}
        }
    }
}

struct Supervisor {
    uid: Option<String>,
    started: Instant,
    reports: Reports,
    demand: Demand,
    history: History,
    in_flight: RecentPeak,
    /// Only while this operator leads. The others observe, so that they can take over with the history known.
    writer: Option<Writer>,
}

struct Writer {
    reconciler: Reconciler,
    publisher: Publisher,
    /// The version of the Deployment that our last change of count replaced.
    replaced_version: Option<String>,
}

impl Writer {
    /// Returns the API server's refusal, such as an admission policy's, which must not keep status from being written.
    async fn scale(
        &mut self,
        client: &kube::Client,
        deployment: &Deployment,
        change: weir_crds::Decision,
    ) -> kube::Result<Option<Failure>> {
        match reconcile::scale(client, deployment, change.to).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() || status.is_invalid() || status.code == 400 => {
                return Ok(Some(Failure::new(
                    Reason::ApplyFailed,
                    format!("Cannot scale the Deployment: {}", status.message),
                )));
            }
            result => result?,
        }
        self.replaced_version = deployment.resource_version();
        self.publisher.scaled(change).await;
        Ok(None)
    }
}

impl Supervisor {
    fn new(uid: Option<String>) -> Self {
        Self {
            uid,
            started: Instant::now(),
            reports: Reports::default(),
            demand: Demand::default(),
            history: History::default(),
            in_flight: RecentPeak::default(),
            writer: None,
        }
    }

    async fn round(&mut self, context: &Context, guarded: &Guarded, objects: &Objects) -> kube::Result<()> {
        let addresses = objects.pods.iter().filter_map(|(name, pod)| Some((name.clone(), pods::sidecar_address(pod)?)));
        let polled = collect::poll(&context.reports, addresses.collect()).await;
        let (now, time) = (self.started.elapsed(), Time(Timestamp::now()));
        let flow = self.reports.record(now, polled);
        self.follow_leadership(context, guarded);
        let resource = match &guarded.0 {
            Ok(resource) => resource,
            Err(invalid) => return self.report_unreadable(&invalid.error, guarded.meta().generation, now, &time).await,
        };

        let replicas: Vec<_> =
            objects.pods.iter().filter_map(|(name, pod)| Replica::of(pod, self.reports.get(name), &time)).collect();
        self.demand = std::mem::take(&mut self.demand).observe(observation(resource, &replicas, flow, now));
        let deployment = match &mut self.writer {
            Some(writer) => {
                writer.reconciler.reconcile(&context.client, &context.settings, resource, objects, now).await
            }
            None => reconcile::own_deployment(resource, objects),
        };

        let current = deployment.as_ref().and_then(|deployment| deployment.spec.as_ref()?.replicas).unwrap_or(0);
        let decision;
        (self.history, decision) =
            decide(std::mem::take(&mut self.history), &self.demand, resource, current.unsigned_abs());
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let (mut desired, mut blocked) = (decision.replicas, writer.reconciler.failure.clone());
        if let Some(deployment) = &deployment {
            if deployment.resource_version() == writer.replaced_version {
                return Ok(());
            }
            if let Some(why) = decision.why {
                let change = weir_crds::Decision { time: time.clone(), from: current, to: desired.cast_signed(), why };
                if let Some(refusal) = writer.scale(&context.client, deployment, change).await? {
                    (desired, blocked) = (current.unsigned_abs(), Some(refusal));
                }
            }
            blocked = blocked.or_else(|| pod_rejection(deployment));
        }

        let thresholds = resource.spec.health.thresholds();
        let facts = Facts { replicas: &replicas, desired, thresholds, blocked: blocked.as_ref() };
        let verdict = grade::grade(&facts, &mut self.in_flight, now);
        let findings =
            Findings { resource, replicas: &replicas, desired, verdict, demand: &self.demand, limit: decision.limit };
        writer.publisher.publish(status::build(&findings, &time), now, &time).await
    }

    fn follow_leadership(&mut self, context: &Context, resource: &Guarded) {
        if *context.leading.borrow() {
            self.writer.get_or_insert_with(|| Writer {
                reconciler: Reconciler::default(),
                publisher: Publisher::new(context.client.clone(), resource),
                replaced_version: None,
            });
        } else {
            self.writer = None;
        }
    }

    /// Its children are left as they are.
    async fn report_unreadable(
        &mut self,
        error: &str,
        generation: Option<i64>,
        now: Duration,
        time: &Time,
    ) -> kube::Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let verdict =
            Verdict::new(Level::Critical, Reason::InvalidSpec, format!("The resource cannot be read: {error}."));
        writer.publisher.publish(status::of_verdict(&verdict, false, generation, time), now, time).await
    }
}

fn observation(resource: &InferenceService, replicas: &[Replica<'_>], flow: Totals, at: Duration) -> Observation {
    let serving = replicas.iter().filter(|replica| replica.is_serving()).count();
    Observation {
        at,
        serving: serving as u32,
        slots_per_replica: resource.spec.engine.slots(),
        queued: grade::total(grade::serving_reports(replicas), |report| report.queued),
        flow,
        complete: serving > 0 && grade::serving_reports(replicas).count() == serving,
        // The shortest, since a pod's ready time moves whenever its engine restarts.
        startup: replicas.iter().filter_map(|replica| replica.startup).min(),
    }
}

fn decide(history: History, demand: &Demand, resource: &InferenceService, current: u32) -> (History, Decision) {
    let spec = &resource.spec;
    match spec.scaling.as_ref().filter(|scaling| scaling.mode == Mode::Auto) {
        Some(scaling) => {
            let policy = Policy {
                min_replicas: scaling.min_replicas,
                max_replicas: scaling.max_replicas.unwrap_or(scaling.min_replicas),
                scale_down_delay: scaling.scale_down_delay.as_ref().map(weir_crds::Duration::get),
            };
            weir_scaler::decide(history, demand, &policy, current)
        }
        None => {
            let why = (spec.replicas != current).then(|| format!("spec.replicas is {}.", spec.replicas));
            (History::default(), Decision { replicas: spec.replicas, limit: None, why })
        }
    }
}

/// A quota or an admission policy refuses the pods, so no pod can show it.
fn pod_rejection(deployment: &Deployment) -> Option<Failure> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    let refused = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?;
    Some(Failure::new(Reason::PodRejected, refused.message.clone().unwrap_or_default()))
}
