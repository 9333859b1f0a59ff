//! The [`Record`] as the Deployment's annotation holds it, with whole templates.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};
use weir_crds::InferenceServiceSpec;

use super::adapter_set::AdapterSet;
use super::digests::SpecDigests;
use super::model_size::ModelSize;
use super::names::RECORD_ANNOTATION;
use super::pin::Pin;
use super::record::{Phase, Record};
use super::revision::{Template, annotation};

/// An object's annotations may take 256 KiB together, and the record holds two templates.
pub const MAX_TEMPLATE_BYTES: usize = 120 << 10;
/// What that leaves for the spec, which a ReplicaSet keeps beside any later record.
pub const MAX_SPEC_BYTES: usize = 12 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredRecord {
    #[serde(flatten)]
    asked: Asked,
    restarted_at: Option<String>,
    pub template: PodTemplateSpec,
    is_proven: bool,
    pub fallback: Option<PodTemplateSpec>,
    served_before: Option<u32>,
    failure: Option<String>,
    failed_revision: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    model_sizes: Vec<ModelSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pins: Vec<Pin>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    adapters: Vec<AdapterSet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Trial {
    generation: i64,
    since: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Asked {
    Digests(SpecDigests),
    /// The first format held the whole spec.
    Spec(Box<InferenceServiceSpec>),
}

impl StoredRecord {
    pub fn of(deployment: &Deployment) -> Option<Self> {
        serde_json::from_str(annotation(&deployment.metadata, RECORD_ANNOTATION)?).ok()
    }

    /// `None` if `templates` lacks one that the record names.
    pub fn new(record: &Record, templates: &[PodTemplateSpec]) -> Option<Self> {
        let find = |wanted: &Template| templates.iter().find(|whole| Template::of(whole) == *wanted).cloned();
        let mut stored = Self {
            asked: Asked::Digests(record.asked.clone()),
            restarted_at: record.restarted_at.clone(),
            template: find(&record.current)?,
            is_proven: true,
            fallback: None,
            served_before: record.served_before,
            failure: None,
            failed_revision: None,
            model_sizes: record.model_sizes.clone(),
            trial: None,
            pins: record.pins.clone(),
            adapters: record.adapters.clone(),
        };
        match &record.phase {
            Phase::OnTrial { fallback, generation, since } => {
                stored.is_proven = false;
                stored.fallback = Some(find(fallback)?);
                stored.trial = Some(Trial { generation: *generation, since: since.map(Time) });
            }
            Phase::Starting { fallback } => {
                stored.is_proven = false;
                if let Some(fallback) = fallback {
                    stored.fallback = Some(find(fallback)?);
                }
            }
            Phase::Proven => {}
            Phase::RolledBack { failed, cause } => {
                stored.failure = Some(cause.clone());
                stored.failed_revision.clone_from(failed);
            }
        }
        Some(stored)
    }

    pub fn record(&self) -> Record {
        let phase = match &self.failure {
            Some(cause) => Phase::RolledBack { failed: self.failed_revision.clone(), cause: without_log(cause).into() },
            None if self.is_proven => Phase::Proven,
            None => match (self.fallback.as_ref().map(Template::of), self.trial.clone()) {
                (Some(fallback), Some(Trial { generation, since })) => {
                    Phase::OnTrial { fallback, generation, since: since.map(|time| time.0) }
                }
                (fallback, _) => Phase::Starting { fallback },
            },
        };
        let (asked, first_format_spec) = match &self.asked {
            Asked::Digests(digests) => (digests.clone(), None),
            Asked::Spec(spec) => (SpecDigests::of(spec), Some(spec.clone().into())),
        };
        Record {
            asked,
            restarted_at: self.restarted_at.clone(),
            current: Template::of(&self.template),
            phase,
            served_before: self.served_before,
            model_sizes: self.model_sizes.clone(),
            pins: self.pins.clone(),
            adapters: self.adapters.clone(),
            first_format_spec,
        }
    }
}

/// A cause in the first format may end with part of an engine's log, which must not reach status.
fn without_log(cause: &str) -> &str {
    cause.split_once(" Its last words: ").map_or(cause, |(before, _)| before)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_cause_loses_the_log_that_it_quotes() {
        let stored = json!({
            "spec": {"model": {"source": "hf://a/b/c.gguf"}}, "template": {}, "isProven": true,
            "failure": "EngineCrashed: It exited. Its last words: PROMPT",
        });
        let record = serde_json::from_value::<StoredRecord>(stored).unwrap().record();
        assert_eq!(record.phase, Phase::RolledBack { failed: None, cause: "EngineCrashed: It exited.".into() });
    }
}
