//! One round of one service: collect, apply, decide, grade, report.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::time::Instant;
use weir_crds::{InferenceService, Mode};
use weir_protocol::failure::Failure;
use weir_protocol::health::{Level, Reason, Verdict};
use weir_protocol::peak::RecentPeak;
use weir_scaler::Autoscaler;

use crate::board::{Snapshot, Subject};
use crate::cache::{Guarded, Objects};
use crate::children::{FETCH, SIDECAR};
use crate::collect::Reports;
use crate::gateways::View;
use crate::grade::{self, Facts};
use crate::learned::{self, FINGERPRINT_ANNOTATION};
use crate::mounts::Mounts;
use crate::pods::{self, News, Replica};
use crate::reconcile::{count_of, own};
use crate::sockets::Sockets;
use crate::startup::Startups;
use crate::status::{self, Findings, Scaler};
use crate::supervisor::Context;
use crate::writer::Writer;
use crate::{faults, queues, rollout, scaling};

/// What one round leaves for the next.
pub struct Supervisor {
    pub uid: Option<String>,
    pub namespace: String,
    pub name: String,
    /// `NAMESPACE/NAME`.
    key: String,
    started: Instant,
    sidecars: Sockets,
    fetchers: Sockets,
    reports: Reports,
    gateway_reports: View,
    startups: Startups,
    mounts: Mounts,
    autoscaler: Autoscaler,
    /// Of what the autoscaler has been learning, and the generation of the spec that it comes from.
    fingerprint: String,
    generation: Option<i64>,
    in_flight: RecentPeak,
    is_asleep: bool,
    pub is_queueing: bool,
    /// Only while this operator leads. The others observe, so that they can take over with the history known.
    writer: Option<Writer>,
}

/// The children as they stand after they have been applied.
struct Applied {
    deployment: Option<Arc<Deployment>>,
    blocked: Option<Failure>,
    mode: Mode,
}

impl Supervisor {
    pub fn new(resource: &Guarded) -> Self {
        let (namespace, name) = (resource.namespace().unwrap_or_default(), resource.name_any());
        Self {
            uid: resource.uid(),
            key: format!("{namespace}/{name}"),
            namespace,
            name,
            started: Instant::now(),
            sidecars: Sockets::default(),
            fetchers: Sockets::default(),
            reports: Reports::default(),
            gateway_reports: View::default(),
            startups: Startups::default(),
            mounts: Mounts::default(),
            autoscaler: Autoscaler::default(),
            fingerprint: String::new(),
            generation: None,
            in_flight: RecentPeak::default(),
            is_asleep: false,
            is_queueing: false,
            writer: None,
        }
    }

    /// The service's key and the wakes that it has seen, while a request would wake it.
    pub fn asleep(&self) -> Option<(&str, u64)> {
        self.is_asleep.then(|| (self.key.as_str(), self.gateway_reports.wakes()))
    }

    pub async fn round(&mut self, context: &Context, guarded: &Guarded, objects: &Objects) -> kube::Result<()> {
        self.is_asleep = false;
        let running = |container| {
            objects.pods.iter().filter_map(|(name, pod)| Some((name.clone(), pods::address(pod, container)?))).collect()
        };
        let (polled, downloads) =
            tokio::join!(self.sidecars.poll(running(SIDECAR)), self.fetchers.poll(running(FETCH)));
        let downloads: HashMap<_, _> = downloads.into_iter().collect();
        let (now, time) = (self.started.elapsed(), Time(Timestamp::now()));
        self.mounts.look(context, &objects.pods, now, &time).await;
        let leading = *context.leading.borrow();
        self.writer = leading.then(|| self.writer.take().unwrap_or_else(|| Writer::new(context, guarded)));
        let resource = match &guarded.0 {
            Ok(resource) => resource,
            Err(invalid) => {
                return self.report_unreadable(context, &invalid.error, guarded.meta().generation, now, &time).await;
            }
        };
        let Some(Applied { deployment, mut blocked, mode }) =
            self.apply(context, resource, objects, now, &time).await?
        else {
            return Ok(());
        };
        if self
            .writer
            .as_ref()
            .zip(deployment.as_deref())
            .is_some_and(|(writer, deployment)| writer.is_ahead_of(deployment))
        {
            return Ok(());
        }

        // From here on nothing returns before the policy has been told what was counted.
        self.follow_spec(resource);
        let is_outdated = |pod: &str| {
            objects.pods.get(pod).and_then(|pod| pod.annotations().get(FINGERPRINT_ANNOTATION))
                != Some(&self.fingerprint)
        };
        let (pods_flow, is_whole) = self.reports.record(now, polled, is_outdated);
        let gateways = context.gateways.as_deref().filter(|_| resource.spec.gateway);
        let view = gateways.map(|gateways| gateways.view(&self.key)).unwrap_or_default();
        let (queues, gateways_flow) = queues::add_up(&view, &self.gateway_reports);
        self.gateway_reports = view;
        let standing = self.writer.as_ref().and_then(|writer| writer.reconciler.standing.as_ref());
        let news = |name: &String, pod| News {
            report: self.reports.get(name),
            download: downloads.get(name).copied().flatten(),
            mount_fault: self.mounts.fault(name),
            is_outdated: standing.map_or_else(|| is_outdated(name), |standing| !standing.is_current(pod)),
        };
        let replicas: Vec<_> =
            objects.pods.iter().filter_map(|(name, pod)| Replica::of(pod, news(name, pod), &time)).collect();
        let mut observation =
            scaling::observation(&resource.spec, &replicas, queues, pods_flow.plus(gateways_flow), now);
        observation.complete &= is_whole;
        let current_pods = objects.pods.iter().filter(|(name, _)| !is_outdated(name));
        observation.startup = self.startups.observe(current_pods.map(|(_, pod)| pod.as_ref()));

        let (current, policy) = (count_of(deployment.as_deref()), scaling::policy(&resource.spec, gateways.is_some()));
        let recommendation = self.autoscaler.decide(&observation, &policy, current);
        let recommended = recommendation.replicas;
        let decision = scaling::in_mode(mode, &resource.spec, recommendation, current);
        let mut desired = decision.replicas;
        if let Some(((writer, deployment), why)) = self.writer.as_mut().zip(deployment.as_deref()).zip(decision.why) {
            if (1..current).contains(&desired) {
                writer.mark_for_removal(context, &objects.pods, &scaling::least_busy(&replicas, desired)).await;
            }
            let change =
                weir_crds::Decision { time: time.clone(), from: current.cast_signed(), to: desired.cast_signed(), why };
            if let Some(refusal) = writer.scale(context, deployment, change).await? {
                (desired, blocked) = (current, Some(refusal));
            }
        }
        (self.is_asleep, self.is_queueing) = (recommended == 0, observation.queued > 0);

        let (rejection, needs_gpu) =
            (deployment.as_deref().and_then(faults::of_deployment), resource.spec.engine.gpus() > 0);
        let facts = rollout::Facts { replicas: &replicas, rejection: rejection.as_ref(), desired, needs_gpu };
        let rollout = self.writer.as_mut().and_then(|writer| writer.steer(&facts, now));
        let blocked = blocked.or(rejection);
        let is_making_room = match &self.writer {
            _ if desired == 0 => false,
            Some(writer) => writer.room(desired).is_some(),
            None => deployment.as_deref().is_some_and(rollout::is_making_room),
        };
        let has_target = resource.spec.scaling.is_some() && self.autoscaler.misses(policy.target);
        let missed = self.autoscaler.attainment().filter(|_| has_target).map(|attainment| (attainment, policy.target));
        let thresholds = resource.spec.health.thresholds();
        let facts = Facts {
            replicas: &replicas,
            queues,
            desired,
            thresholds,
            missed,
            blocked: blocked.as_ref(),
            is_making_room,
        };
        let verdict = grade::grade(&facts, &mut self.in_flight, now);
        let hpa = own(resource, &objects.autoscalers);
        let scaler = match mode {
            Mode::Manual => Scaler::Manual,
            Mode::Auto => Scaler::Auto,
            Mode::Hpa => Scaler::Hpa { hpa: hpa.as_deref(), serves_custom_metrics: context.serves_custom_metrics },
        };
        let findings = Findings {
            resource,
            replicas: &replicas,
            queues,
            gateway_url: gateways.map(|gateways| gateways.url.as_str()),
            desired,
            recommended,
            verdict,
            blocked: blocked.as_ref(),
            autoscaler: &self.autoscaler,
            limit: decision.limit,
            scaler,
            rollout,
            fingerprint: &self.fingerprint,
        };
        let status = status::build(&findings, &time);
        let serving = replicas.iter().filter(|replica| replica.is_serving());
        let report_age = serving.filter_map(|replica| self.reports.age(&replica.name, now)).max();
        context.board.post(status::snapshot(&findings, objects, status.clone(), report_age));
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.publisher.publish(&context.turns, status, now, &time).await
    }

    /// What was learned of one model says nothing of another.
    fn follow_spec(&mut self, resource: &InferenceService) {
        if std::mem::replace(&mut self.generation, resource.metadata.generation) != resource.metadata.generation {
            let fingerprint = learned::fingerprint(&resource.spec);
            if std::mem::replace(&mut self.fingerprint, fingerprint) != self.fingerprint {
                self.autoscaler = learned::restore(resource).map(Autoscaler::restore).unwrap_or_default();
            }
        }
    }

    /// `None` if it has changed the resource itself, which starts another round.
    async fn apply(
        &mut self,
        context: &Context,
        resource: &InferenceService,
        objects: &Objects,
        now: Duration,
        time: &Time,
    ) -> kube::Result<Option<Applied>> {
        let (deployment, mode) = (own(resource, &objects.deployments), resource.spec.mode());
        let Some(writer) = &mut self.writer else {
            return Ok(Some(Applied { deployment, blocked: leader_failure(resource), mode }));
        };
        // Before an HPA exists to read the old count. Until the count has been handed over, the service stays in Auto.
        if let Some(replicas) =
            scaling::handover(&resource.spec, writer.publisher.written(), count_of(deployment.as_deref()))
        {
            let refusal = writer.hand_over(context, resource, replicas, time).await?;
            return Ok(refusal.map(|refusal| Applied { deployment, blocked: Some(refusal), mode: Mode::Auto }));
        }
        let deployment = writer.reconciler.reconcile(context, resource, objects, now).await;
        Ok(Some(Applied { deployment, blocked: writer.failure(), mode }))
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
        let status = status::of_unreadable(&verdict, generation, time);
        let service = Subject { name: self.name.clone(), ..Subject::default() };
        context.board.post(Snapshot {
            namespace: self.namespace.clone(),
            service,
            status: status.clone(),
            ..Default::default()
        });
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.publisher.publish(&context.turns, status, now, time).await
    }
}

/// Only the leader meets these faults. The other operators learn of them from status.
fn leader_failure(resource: &InferenceService) -> Option<Failure> {
    let status = resource.status.as_ref()?;
    let is_shown = |reason: &Reason| status.reason == Some(reason.to_string());
    let reason = [Reason::NameTaken, Reason::InvalidSpec, Reason::ApplyFailed, Reason::RolloutFailed]
        .into_iter()
        .find(is_shown)?;
    Some(Failure::new(reason, status.message.clone()?))
}
