//! What runs now, whatever the spec says.

use weir_crds::InferenceServiceSpec;
use weir_protocol::failure::Failure;

use super::queues::Queues;
use super::reports::Reports;
use super::settings;
use crate::model::children::Deployment;
use crate::model::observed::Observed;
use crate::model::record::Record;
use crate::model::replica::{PodReadings, Replica};
use crate::model::revision::Revision;

pub struct Running<'a> {
    pub deployment: Option<&'a Deployment>,
    /// What the Deployment's new pods are of.
    pub revision: Option<Revision>,
    /// The Deployment's count.
    pub count: u32,
    /// In the order of their names.
    pub replicas: Vec<Replica<'a>>,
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
        let replicas = observed.objects.pods.values().map(|pod| {
            let readings = PodReadings {
                report: reports.get(&pod.name),
                download: readings.downloads.get(&pod.name).copied(),
                mount_fault: readings.mount_faults.get(&pod.name),
                is_outdated: revision.as_ref().is_some_and(|current| !current.is_same(&pod.revision)),
                is_filtered_out: settings::is_filtered_out(spec, pod, patches_fail),
            };
            Replica::of(pod, readings, observed.time)
        });
        let replicas = replicas.collect();
        // A Deployment is created with one replica.
        let count = deployment.map_or(1, |deployment| deployment.replicas);
        Self { deployment, revision, count, replicas, queues: Queues::of(&readings.gateways) }
    }

    pub fn record(&self) -> Option<&'a Record> {
        self.deployment?.record.as_ref()
    }

    pub fn rejection(&self) -> Option<&'a Failure> {
        self.deployment?.rejection.as_ref()
    }
}
