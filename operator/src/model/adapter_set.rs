//! Adapters, and the model that they were made for. On another model they would answer, but wrongly.

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};
use weir_protocol::adapters::Adapter;
use weir_protocol::settings::Settings;

use super::names::{ADAPTERS, SOURCE_VARIABLE};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterSet {
    /// The model's source.
    pub base: String,
    pub listed: Vec<Adapter>,
}

impl AdapterSet {
    /// `None` for a pod that takes no adapters.
    pub fn of(pod: &core::Pod, settings: Option<&Settings>) -> Option<Box<Self>> {
        let container = pod.spec.as_ref()?.init_containers.iter().flatten().find(|it| it.name == ADAPTERS)?;
        let base = container.env.iter().flatten().find(|variable| variable.name == SOURCE_VARIABLE)?.value.clone()?;
        Some(Box::new(Self { base, listed: settings?.adapters.clone() }))
    }
}
