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
use weir_scaler::{Demand, History};

use crate::board::{Board, Snapshot, Subject};
use crate::cache::{Guarded, Objects};
use crate::children::Settings;
use crate::collect::{self, Reports};
use crate::grade::{self, Facts};
use crate::metrics::{ErrorKind, Metrics};
use crate::pods::{self, Replica};
use crate::reconcile::own;
use crate::scaling;
use crate::status::{self, Findings, Scaler};
use crate::writer::Writer;

pub const ROUND_PERIOD: Duration = Duration::from_secs(1);
/// A change to an object starts a round early, but no sooner than this after the last.
const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Context {
    pub client: kube::Client,
    pub reports: reqwest::Client,
    pub settings: Settings,
    pub serves_custom_metrics: bool,
    pub leading: watch::Receiver<bool>,
    pub board: Arc<Board>,
    pub metrics: Arc<Metrics>,
}

/// Runs until nothing of the service is left.
pub async fn run(context: Arc<Context>, mut changes: watch::Receiver<Objects>) {
    let mut supervisor: Option<Supervisor> = None;
    loop {
        let began = Instant::now();
        let objects = changes.borrow_and_update().clone();
        let resource = objects.resource().filter(|resource| resource.meta().deletion_timestamp.is_none());
        if let Some(gone) =
            supervisor.take_if(|supervisor| supervisor.uid != resource.and_then(|resource| resource.uid()))
        {
            context.board.remove(&gone.namespace, &gone.name);
        }
        if let Some(resource) = resource {
            let span = tracing::info_span!("service", namespace = resource.namespace(), name = resource.name_any());
            let round = supervisor.get_or_insert_with(|| Supervisor::new(resource)).round(&context, resource, &objects);
            match timeout(ROUND_TIMEOUT, AssertUnwindSafe(round).catch_unwind()).instrument(span.clone()).await {
                Ok(Ok(Ok(()))) => {}
                // The cache was behind. It will catch up, and that starts a round.
                Ok(Ok(Err(kube::Error::Api(status)))) if status.is_conflict() || status.is_not_found() => {}
                Ok(Ok(Err(error))) => {
                    context.metrics.count_error(ErrorKind::Write);
                    tracing::warn!(parent: &span, %error, "cannot write; trying again");
                }
                Ok(Err(_panic)) => {
                    context.metrics.count_error(ErrorKind::Panic);
                    supervisor = Some(Supervisor::new(resource));
                }
                Err(_timeout) => {
                    context.metrics.count_error(ErrorKind::Timeout);
                    tracing::warn!(parent: &span, "the API server did not answer; trying again");
                }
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
    namespace: String,
    name: String,
    started: Instant,
    reports: Reports,
    demand: Demand,
    history: History,
    in_flight: RecentPeak,
    /// Only while this operator leads. The others observe, so that they can take over with the history known.
    writer: Option<Writer>,
}

impl Supervisor {
    fn new(resource: &Guarded) -> Self {
        Self {
            uid: resource.uid(),
            namespace: resource.namespace().unwrap_or_default(),
            name: resource.name_any(),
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
        let leading = *context.leading.borrow();
        self.writer = leading.then(|| self.writer.take().unwrap_or_else(|| Writer::new(context, guarded)));
        let resource = match &guarded.0 {
            Ok(resource) => resource,
            Err(invalid) => {
                return self.report_unreadable(context, &invalid.error, guarded.meta().generation, now, &time).await;
            }
        };

        let replicas: Vec<_> =
            objects.pods.iter().filter_map(|(name, pod)| Replica::of(pod, self.reports.get(name), &time)).collect();
        self.demand = std::mem::take(&mut self.demand).observe(scaling::observation(resource, &replicas, flow, now));
        let mut deployment = own(resource, &objects.deployments);
        let mut blocked = leader_failure(resource);
        let mut awaits_handover = false;
        if let Some(writer) = &mut self.writer {
            // Before an HPA exists to read the old count.
            match scaling::handover(&resource.spec, writer.publisher.written(), count_of(deployment.as_deref())) {
                Some(replicas) => match writer.hand_over(context, resource, replicas, &time).await? {
                    None => return Ok(()),
                    refusal => (blocked, awaits_handover) = (refusal, true),
                },
                None => {
                    deployment = writer.reconciler.reconcile(context, resource, objects, now).await;
                    blocked = writer.reconciler.failure.clone();
                }
            }
        }
        // Until its count has been handed over, the service stays in Auto.
        let mode = if awaits_handover { Mode::Auto } else { resource.spec.mode() };

        let current = count_of(deployment.as_deref());
        let recommendation;
        (self.history, recommendation) = weir_scaler::decide(
            std::mem::take(&mut self.history),
            &self.demand,
            &scaling::policy(&resource.spec),
            current,
        );
        let recommended = recommendation.replicas;
        let decision = scaling::in_mode(mode, &resource.spec, recommendation, current);
        let mut desired = decision.replicas;
        if let Some((writer, deployment)) = self.writer.as_mut().zip(deployment.as_deref()) {
            if writer.is_ahead_of(deployment) {
                return Ok(());
            }
            if let Some(why) = decision.why {
                let (from, to) = (current.cast_signed(), desired.cast_signed());
                let change = weir_crds::Decision { time: time.clone(), from, to, why };
                if let Some(refusal) = writer.scale(context, deployment, change).await? {
                    (desired, blocked) = (current, Some(refusal));
                }
            }
        }

        let blocked = blocked.or_else(|| pod_rejection(deployment.as_deref()?));
        let thresholds = resource.spec.health.thresholds();
        let facts = Facts { replicas: &replicas, desired, thresholds, blocked: blocked.as_ref() };
        let verdict = grade::grade(&facts, &mut self.in_flight, now);
        let hpa = own(resource, &objects.autoscalers);
        let scaler = match mode {
            Mode::Manual => Scaler::Manual,
            Mode::Auto => Scaler::Auto,
            Mode::Hpa => Scaler::Hpa { hpa: hpa.as_deref(), serves_custom_metrics: context.serves_custom_metrics },
        };
        let (replicas, demand, limit) = (&replicas, &self.demand, decision.limit);
        let findings = Findings { resource, replicas, desired, recommended, verdict, demand, limit, scaler };
        let status = status::build(&findings, &time);
        let serving = replicas.iter().filter(|replica| replica.is_serving());
        let report_age = serving.filter_map(|replica| self.reports.age(&replica.name, now)).max();
        context.board.post(status::snapshot(&findings, objects, status.clone(), report_age));
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.publisher.publish(status, now, &time).await
    }

    /// Its children are left as they are.
    async fn report_unreadable(
        &mut self,
        context: &Context,
        error: &str,
        generation: Option<i64>,
        now: Duration,
        time: &Time,
    ) -> kube::Result<()> {
        let verdict =
            Verdict::new(Level::Critical, Reason::InvalidSpec, format!("The resource cannot be read: {error}."));
        let status = status::of_verdict(&verdict, false, generation, time);
        let service = Subject { name: self.name.clone(), ..Subject::default() };
        context.board.post(Snapshot {
            namespace: self.namespace.clone(),
            service,
            status: status.clone(),
            ..Default::default()
        });
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.publisher.publish(status, now, time).await
    }
}

fn count_of(deployment: Option<&Deployment>) -> u32 {
    deployment.and_then(|deployment| deployment.spec.as_ref()?.replicas).unwrap_or(0).unsigned_abs()
}

/// Only the leader meets these faults. The other operators learn of them from status.
fn leader_failure(resource: &InferenceService) -> Option<Failure> {
    let status = resource.status.as_ref()?;
    let is_shown = |reason: &Reason| status.reason == Some(reason.to_string());
    let reason = [Reason::NameTaken, Reason::InvalidSpec, Reason::ApplyFailed].into_iter().find(is_shown)?;
    Some(Failure::new(reason, status.message.clone()?))
}

/// A quota or an admission policy refuses the pods, so no pod can show it.
fn pod_rejection(deployment: &Deployment) -> Option<Failure> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    let refused = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True")?;
    Some(Failure::new(Reason::PodRejected, refused.message.clone().unwrap_or_default()))
}
