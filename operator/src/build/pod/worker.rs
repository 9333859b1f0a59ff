//! A worker: a pod of a replica other than its leader.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::ResourceExt;
use weir_crds::SERVICE_LABEL;

use super::parts::variable;
use super::spread;
use crate::build::{engines, meta};
use crate::model::names::{GROUP_LABEL, KIND_VARIABLE, LEADER_VARIABLE, RANK_VARIABLE};
use crate::model::resource::Resource;

pub struct Leader<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub address: IpAddr,
    pub template: &'a PodTemplateSpec,
}

/// Its leader owns it, so it goes only once that has drained and gone.
pub fn worker(resource: &Resource, leader: &Leader<'_>, rank: u32) -> Pod {
    let PodTemplateSpec { metadata, spec } = leader.template.clone();
    let mut spec = spec.unwrap_or_default();
    spec.scheduling_gates = None;
    spec.readiness_gates = None;
    let group_label = BTreeMap::from([(GROUP_LABEL.to_owned(), leader.uid.to_owned())]);
    if let Some(affinity) = &mut spec.affinity {
        let group = LabelSelector { match_labels: Some(group_label.clone()), match_expressions: None };
        spread::gather(affinity, meta::label_selector(resource), group);
    }
    let mut variables = spec.init_containers.iter().flatten().flat_map(|container| container.env.iter().flatten());
    let kind = variables.find(|variable| variable.name == KIND_VARIABLE).and_then(|kind| kind.value.as_deref());
    let more_args = engines::worker_args(kind.unwrap_or_default());
    for engine in &mut spec.containers {
        // It answers no request.
        engine.readiness_probe = None;
        engine.args.get_or_insert_default().extend(more_args.iter().map(|&word| word.into()));
        for own in [variable(RANK_VARIABLE, rank), variable(LEADER_VARIABLE, leader.address)] {
            if let Some(leaders) = engine.env.iter_mut().flatten().find(|variable| variable.name == own.name) {
                *leaders = own;
            }
        }
    }

    let mut pod = Pod { metadata: metadata.unwrap_or_default(), spec: Some(spec), status: None };
    pod.metadata.name = Some(format!("{}-{rank}", leader.name));
    pod.labels_mut().insert(SERVICE_LABEL.into(), meta::workers_label(resource));
    pod.labels_mut().extend(group_label);
    pod.owner_references_mut().push(OwnerReference {
        api_version: "v1".into(),
        kind: "Pod".into(),
        name: leader.name.into(),
        uid: leader.uid.into(),
        controller: Some(true),
        block_owner_deletion: None,
    });
    pod
}
