//! LoRA adapters: which ones a pod should have, which it has, and which one a request asks for.

use serde::{Deserialize, Serialize};

use crate::error::ApiError;
use crate::source::identity;

/// The most that one service may have.
pub const MAX_ADAPTERS: usize = 32;
/// All of a pod's failures together must fit in its load report.
pub const MAX_MESSAGE_CHARACTERS: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    pub source: String,
}

impl Adapter {
    /// Stands for its source, and names the folder that it is downloaded to.
    pub fn id(&self) -> String {
        format!("{:.16}", identity(&self.source, None))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AdapterState {
    Loading,
    Loaded,
    Failed,
}

/// One adapter in one pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdapterReport {
    pub name: String,
    pub state: AdapterState,
    /// Why it has failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// The adapter that a request's `model` asks `service`, written `NAMESPACE/NAME`, for. `None` is the base model.
pub fn asked_for<'a>(model: Option<&'a str>, service: &str) -> Option<&'a str> {
    let model = model?;
    let own_name = service.rsplit('/').next().unwrap_or_default();
    // Clients that were made for Ollama add a tag, such as `:latest`.
    let untagged = model.strip_suffix(":latest").unwrap_or(model);
    if ["", service, own_name].contains(&untagged) {
        return None;
    }
    Some(untagged.strip_prefix(service).and_then(|rest| rest.strip_prefix('/')).unwrap_or(untagged))
}

pub fn unknown() -> ApiError {
    let message = "This service has no such adapter. Its /v1/models lists them, and its own name is the base model.";
    ApiError { param: Some("model".into()), ..ApiError::new(404, "model_not_found", message) }
}

pub fn failed(name: &str) -> ApiError {
    let message = format!("The adapter {name} has failed to load. The service's status has the details.");
    ApiError { is_final: true, ..ApiError::new(503, "model_unavailable", message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_services_own_names_mean_the_base_model() {
        let asked = |model| asked_for(model, "team/chat");
        for base in [None, Some(""), Some("chat"), Some("team/chat"), Some("team/chat:latest")] {
            assert_eq!(asked(base), None);
        }
        for adapter in ["legal", "legal:latest", "team/chat/legal"] {
            assert_eq!(asked(Some(adapter)), Some("legal"));
        }
        for mistake in ["chat:legal", "team/chatter", "other/chat/legal"] {
            assert_eq!(asked(Some(mistake)), Some(mistake));
        }
    }
}
