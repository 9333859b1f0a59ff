//! What the children should be, and what they are.

use kube::core::SelectorExt;
use weir_crds::InferenceServiceSpec;

use crate::build::meta;
use crate::model::children::{Child, Deployment, Versions};
use crate::model::observed::Observed;

/// How many pods the budget lets go at once: one, and those that are stuck, so that it never blocks a node's drain.
///
/// `None` if a budget of the user's covers the pods, since Kubernetes refuses to evict a pod that has two.
pub fn disruptions(observed: &Observed<'_>, spec: &InferenceServiceSpec, stuck_replicas: u32) -> Option<u32> {
    let budgets = &observed.readings.user_budgets;
    if !budgets.is_empty() {
        let mut labels = spec.pod.as_ref().map(|pod| pod.labels.clone()).unwrap_or_default();
        labels.extend(meta::labels(observed.resource));
        if budgets.values().any(|selector| selector.matches(&labels)) {
            return None;
        }
    }
    Some(1 + stuck_replicas)
}

pub fn versions(observed: &Observed<'_>, deployment: Option<&Deployment>) -> Versions {
    let objects = observed.objects;
    let own = |child: Option<&Child>| Some(child.filter(|child| child.is_owned_by(&observed.resource.uid))?.version);
    Versions {
        deployment: own(deployment.map(|deployment| &deployment.child)),
        service: own(objects.service.as_ref().map(|service| &service.child)),
        hpa: own(objects.hpa.as_ref().map(|hpa| &hpa.child)),
        budget: own(objects.budget.as_ref()),
        policy: own(objects.policy.as_ref()),
    }
}
