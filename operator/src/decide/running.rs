//! What runs now, whatever the spec says.

use weir_crds::InferenceServiceSpec;
use weir_protocol::failure::Failure;

use super::queues::Queues;
use super::reports::Reports;
use super::settings;
use crate::model::children::Deployment;
use crate::model::node::Departure;
use crate::model::observed::Observed;
use crate::model::pod::Pod;
use crate::model::record::Record;
use crate::model::replica::{PodReadings, Replica};
use crate::model::revision::Revision;
use crate::model::size::Size;

pub struct Running<'a> {
    pub deployment: Option<&'a Deployment>,
    /// What the Deployment's new pods are of.
    pub revision: Option<Revision>,
    /// The Deployment's.
    pub size: Size,
    /// In the order of their names.
    pub replicas: Vec<Replica<'a>>,
    /// Workers whose leader has ended, or is gone with its node.
    pub orphans: Vec<&'a Pod>,
    pub queues: Queues,
}

impl<'a> Running<'a> {
    pub fn new(
        observed: &'a Observed<'_>,
        spec: &InferenceServiceSpec,
        deployment: Option<&'a Deployment>,
        reports: &'a Reports,
        patches_fail: bool,
    ) -> Self {
        let revision = deployment.and_then(Deployment::revision);
        let readings = &observed.readings;
        let pods = observed.objects.pods.values().filter_map(|pod| {
            let departure = readings.nodes.get(&pod.node).copied();
            // It stays terminating until its node is back or removed.
            if pod.is_deleted && departure == Some(Departure::Lost) {
                return None;
            }
            let readings = PodReadings {
                report: reports.get(&pod.name),
                download: readings.downloads.get(&pod.name).copied(),
                events: readings.events.get(&pod.name),
                departure,
                wait_for_capacity: spec.wait_for_capacity(),
                is_outdated: revision.as_ref().is_some_and(|current| !current.is_same(&pod.revision)),
                is_filtered_out: pod.leader_uid().is_none() && settings::is_filtered_out(spec, pod, patches_fail),
            };
            Some(Replica::of(pod, readings, observed.time))
        });
        let (workers, mut replicas): (Vec<_>, Vec<_>) = pods.partition(|it| it.pod.leader_uid().is_some());
        let mut orphans = Vec::new();
        for worker in workers {
            match replicas.iter_mut().find(|leader| Some(&*leader.pod.uid) == worker.pod.leader_uid()) {
                Some(leader) => leader.add_worker(worker),
                None => orphans.push(worker.pod),
            }
        }
        // A Deployment is created with one replica.
        let size = deployment.map_or(Size { count: 1, ..Size::default() }, |deployment| deployment.size);
        Self { deployment, revision, size, replicas, orphans, queues: Queues::of(&readings.gateways) }
    }

    pub fn record(&self) -> Option<&'a Record> {
        self.deployment?.record.as_ref()
    }

    /// Old pods are going first, so that the new ones have room.
    pub fn is_making_room(&self) -> bool {
        self.record().is_some_and(|record| record.served_before.is_some())
    }

    /// A pod that is going may yet free what another lacks.
    pub fn is_room_coming(&self) -> bool {
        !self.orphans.is_empty() || self.replicas.iter().any(Replica::is_draining)
    }

    /// Not once later edits have taken its place in the record.
    pub fn has_template_of(&self, pod: &Pod) -> bool {
        let mut templates = self.record().into_iter().flat_map(|it| [Some(&it.current), it.fallback()]).flatten();
        templates.any(|template| template.revision.hash == pod.revision.hash)
    }

    pub fn rejection(&self) -> Option<&'a Failure> {
        self.deployment?.rejection.as_ref()
    }
}
