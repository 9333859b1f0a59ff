//! What the operator keeps of the objects that a resource owns.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::core::v1 as core;
use kube::api::ObjectMeta;
use weir_protocol::failure::Failure;

use super::faults;
use super::names::{KEYS_LABEL_PREFIX, RESTART_ANNOTATION};
use super::record::Record;
use super::revision::{Revision, annotation};
use super::size::Size;
use super::stored_record::StoredRecord;

/// Which object it is, and whose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Child {
    pub uid: String,
    owner_uids: Vec<String>,
    /// Changes when it is edited or replaced. Its status changes all the time, and does not count.
    pub version: u64,
}

impl Child {
    /// For a kind that has a generation.
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::versioned_by(metadata, metadata.generation)
    }

    fn versioned_by(metadata: &ObjectMeta, content: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (&metadata.uid, content).hash(&mut hasher);
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            owner_uids: metadata.owner_references.iter().flatten().map(|owner| owner.uid.clone()).collect(),
            version: hasher.finish(),
        }
    }

    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owner_uids.iter().any(|owner| owner == uid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub child: Child,
    pub resource_version: Option<String>,
    pub generation: i64,
    pub size: Size,
    pub record: Option<Record>,
    /// The latest `kubectl rollout restart`.
    pub restarted_at: Option<String>,
    /// Why its pods cannot be created.
    pub rejection: Option<Failure>,
}

impl Deployment {
    pub fn of(deployment: &apps::Deployment) -> Self {
        let spec = deployment.spec.as_ref();
        let template = spec.and_then(|spec| spec.template.metadata.as_ref());
        Self {
            child: Child::of(&deployment.metadata),
            resource_version: deployment.metadata.resource_version.clone(),
            generation: deployment.metadata.generation.unwrap_or(0),
            size: Size::of(deployment),
            record: StoredRecord::of(deployment).map(|stored| stored.record()),
            restarted_at: template.and_then(|template| annotation(template, RESTART_ANNOTATION)).map(Into::into),
            rejection: faults::of_deployment(deployment),
        }
    }

    /// Whether a rollout's next step would be the same for both.
    pub fn have_same_rollout(one: Option<&Self>, other: Option<&Self>) -> bool {
        one.map(|it| (&it.record, &it.restarted_at)) == other.map(|it| (&it.record, &it.restarted_at))
    }

    /// The revision that its new pods are of.
    pub fn revision(&self) -> Option<Revision> {
        let template = &self.record.as_ref()?.current;
        Some(Revision { restarted_at: self.restarted_at.clone(), ..template.revision.clone() })
    }
}

#[derive(Clone, Debug)]
pub struct Service {
    pub child: Child,
    /// If it selects only the pods that check some Secret's keys.
    pub keys_label: Option<String>,
}

impl Service {
    pub fn of(service: &core::Service) -> Self {
        let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        Self {
            child: Child::versioned_by(&service.metadata, &service.metadata.resource_version),
            keys_label: selector.and_then(|all| all.keys().find(|name| name.starts_with(KEYS_LABEL_PREFIX)).cloned()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Hpa {
    pub child: Child,
    /// Its condition `ScalingActive`, once it has run.
    pub activity: Option<HpaActivity>,
    pub is_at_maximum: bool,
}

#[derive(Clone, Debug)]
pub enum HpaActivity {
    Active,
    Inactive { reason: String, message: String },
}

impl Hpa {
    pub fn of(hpa: &HorizontalPodAutoscaler) -> Self {
        let conditions = hpa.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
        let condition = |kind: &str| conditions.iter().find(|condition| condition.type_ == kind);
        let activity = condition("ScalingActive").map(|active| match active.status.as_str() {
            "True" => HpaActivity::Active,
            _ => HpaActivity::Inactive {
                reason: active.reason.clone().unwrap_or_default(),
                message: active.message.clone().unwrap_or_default(),
            },
        });
        let limit = condition("ScalingLimited").and_then(|limited| limited.reason.as_deref());
        Self {
            child: Child::versioned_by(&hpa.metadata, serde_json::json!(hpa.spec).to_string()),
            activity,
            is_at_maximum: limit == Some("TooManyReplicas"),
        }
    }
}

/// The [`Child::version`] of each child that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub deployment: Option<u64>,
    pub service: Option<u64>,
    pub hpa: Option<u64>,
    pub budget: Option<u64>,
    pub policy: Option<u64>,
}
