//! What the children should be, and what they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::{Selector, SelectorExt};
use weir_crds::InferenceServiceSpec;

use crate::build::meta;
use crate::model::children::{Child, Deployment, Versions};
use crate::model::observed::Observed;

/// Whether a budget of the user's covers the pods. Weir then has none, since Kubernetes refuses to evict a pod that has two.
///
/// A namespace may have thousands, so the answer is kept until they or the spec change.
#[derive(Debug, Default)]
pub struct UserBudgets {
    selectors: Arc<BTreeMap<String, Selector>>,
    generation: Option<i64>,
    cover_pods: bool,
}

impl UserBudgets {
    pub fn cover_pods(&mut self, observed: &Observed<'_>, spec: &InferenceServiceSpec) -> bool {
        let selectors = &observed.readings.user_budgets;
        let generation = observed.resource.generation;
        if selectors.is_empty() {
            return false;
        }
        if generation != self.generation || !Arc::ptr_eq(selectors, &self.selectors) {
            let mut labels = spec.pod.as_ref().map(|pod| pod.labels.clone()).unwrap_or_default();
            labels.extend(meta::labels(observed.resource));
            let cover_pods = selectors.values().any(|selector| selector.matches(&labels));
            *self = Self { selectors: selectors.clone(), generation, cover_pods };
        }
        self.cover_pods
    }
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
