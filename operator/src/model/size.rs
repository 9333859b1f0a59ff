//! How many pods a Deployment has, and how fast Kubernetes may replace them.

use k8s_openapi::api::apps::v1::{Deployment, RollingUpdateDeployment};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::names::{SIDES_ANNOTATION, SUCCESSORS_ANNOTATION};
use super::record::Record;
use super::revision::annotation;

/// What a Deployment's `replicas` is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// The replicas that the service is to have.
    pub count: u32,
    /// Extra pods, to take over from those on nodes that are going.
    pub successors: u32,
    /// During a canary. Each side is rounded up, so together they may be more than the total.
    pub sides: Option<Sides>,
}

/// The pods of a canary's two revisions, successors included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sides {
    pub old: u32,
    pub new: u32,
}

impl Sides {
    fn parse(text: &str) -> Option<Self> {
        let (old, new) = text.split_once('/')?;
        Some(Self { old: old.parse::<u16>().ok()?.into(), new: new.parse::<u16>().ok()?.into() })
    }

    pub fn annotation(self) -> String {
        format!("{}/{}", self.old, self.new)
    }
}

impl Size {
    pub fn of(deployment: &Deployment) -> Self {
        let total = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs();
        let successors = annotation(&deployment.metadata, SUCCESSORS_ANNOTATION).and_then(|text| text.parse().ok());
        let successors = total.min(successors.unwrap_or(0));
        let sides = annotation(&deployment.metadata, SIDES_ANNOTATION).and_then(Sides::parse);
        Self { count: total - successors, successors, sides }
    }

    pub fn total(self) -> u32 {
        self.count + self.successors
    }

    /// With a canary's extra pods.
    pub fn pods(self) -> u32 {
        self.sides.map_or(self.total(), |sides| sides.old + sides.new)
    }

    /// Pods on trial never count as available. So Kubernetes keeps as many old ones as `maxUnavailable` leaves, and
    /// starts as many new ones as `maxSurge` then allows.
    pub fn rolling_update(self, record: Option<&Record>) -> RollingUpdateDeployment {
        let pods = |count: u32| Some(IntOrString::Int(count.cast_signed()));
        if let Some(Sides { old, new }) = self.sides.filter(|_| record.is_some_and(Record::is_on_trial)) {
            let unavailable = self.total().saturating_sub(old);
            let surge = new.saturating_sub(unavailable).max((unavailable == 0).into());
            return RollingUpdateDeployment { max_surge: pods(surge), max_unavailable: pods(unavailable) };
        }
        // Were successors owed too, Kubernetes would keep broken pods on their GPUs. While room is being made, one pod
        // fewer serves than before, however many never had a GPU.
        let served_before = record.and_then(|record| record.served_before);
        let unavailable = served_before.map_or(self.successors, |served| self.total().saturating_sub(served) + 1);
        RollingUpdateDeployment {
            max_surge: Some(IntOrString::String("25%".into())),
            max_unavailable: pods(unavailable),
        }
    }
}
