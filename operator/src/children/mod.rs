//! Builds the objects that a resource owns. Nothing here has a client.

mod containers;
mod deployment;
mod hpa;
mod parts;
mod presets;
mod service;

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use weir_crds::{InferenceService, SERVICE_LABEL};

pub use containers::{ENGINE, FETCH, SIDECAR};
pub use deployment::deployment;
pub use hpa::hpa;
pub use service::service;

/// What the installation, not the resource, decides about model pods.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The image that holds weir-sidecar
    #[arg(long, env = "WEIR_SIDECAR_IMAGE", value_name = "IMAGE")]
    pub sidecar_image: String,
    /// The image of the `weir` engine
    #[arg(long, env = "WEIR_SERVER_IMAGE", value_name = "IMAGE")]
    pub server_image: String,
    /// The pull policy of those two images [default: Kubernetes' own]
    #[arg(long, env = "WEIR_IMAGE_PULL_POLICY", value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: Option<String>,
    /// The hub behind hf:// sources
    #[arg(long, env = "WEIR_HUB_URL", value_name = "URL", default_value = "https://huggingface.co")]
    pub hub_url: reqwest::Url,
}

fn selector(resource: &InferenceService) -> BTreeMap<String, String> {
    [(SERVICE_LABEL.into(), resource.name_any())].into()
}

fn labels(resource: &InferenceService) -> BTreeMap<String, String> {
    let mut labels = selector(resource);
    labels.insert("app.kubernetes.io/managed-by".into(), "weir".into());
    labels
}

fn metadata(resource: &InferenceService) -> ObjectMeta {
    // `blockOwnerDeletion` is left unset: it would need a right to the resource's finalizers.
    let owner = resource.owner_ref(&()).map(|mut owner| {
        owner.controller = Some(true);
        vec![owner]
    });
    ObjectMeta {
        name: Some(resource.name_any()),
        namespace: resource.namespace(),
        labels: Some(labels(resource)),
        owner_references: owner,
        ..ObjectMeta::default()
    }
}
