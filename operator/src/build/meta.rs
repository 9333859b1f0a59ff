//! The names, labels and owner that all children share.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement, OwnerReference};
use kube::Resource as _;
use kube::api::ObjectMeta;
use weir_crds::{InferenceService, SERVICE_LABEL};

use crate::model::names::WORKERS_SUFFIX;
use crate::model::resource::Resource;

pub fn selector(resource: &Resource) -> BTreeMap<String, String> {
    [(SERVICE_LABEL.into(), resource.name.clone())].into()
}

pub fn label_selector(resource: &Resource) -> LabelSelector {
    LabelSelector { match_labels: Some(selector(resource)), ..LabelSelector::default() }
}

/// All of a service's pods, with the workers if it `has_groups`.
pub fn all_pods(resource: &Resource, has_groups: bool) -> LabelSelector {
    if !has_groups {
        return label_selector(resource);
    }
    let values = Some(vec![resource.name.clone(), workers_label(resource)]);
    let either = LabelSelectorRequirement { key: SERVICE_LABEL.into(), operator: "In".into(), values };
    LabelSelector { match_expressions: Some(vec![either]), match_labels: None }
}

pub fn workers_label(resource: &Resource) -> String {
    format!("{}{WORKERS_SUFFIX}", resource.name)
}

pub fn labels(resource: &Resource) -> BTreeMap<String, String> {
    let mut labels = selector(resource);
    labels.insert("app.kubernetes.io/managed-by".into(), "weir".into());
    labels
}

pub fn metadata(resource: &Resource) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: InferenceService::api_version(&()).into(),
        kind: InferenceService::kind(&()).into(),
        name: resource.name.clone(),
        uid: resource.uid.clone(),
        controller: Some(true),
        // It would need a right to the resource's finalizers.
        block_owner_deletion: None,
    };
    ObjectMeta {
        name: Some(resource.name.clone()),
        namespace: Some(resource.namespace.clone()),
        labels: Some(labels(resource)),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    }
}

pub fn reference(resource: &Resource) -> ObjectReference {
    ObjectReference {
        api_version: Some(InferenceService::api_version(&()).into()),
        kind: Some(InferenceService::kind(&()).into()),
        namespace: Some(resource.namespace.clone()),
        name: Some(resource.name.clone()),
        uid: Some(resource.uid.clone()),
        ..ObjectReference::default()
    }
}
