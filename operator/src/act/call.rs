//! What every write shares: a permit, a time limit, and the meaning of its error.

use std::fmt::Debug;
use std::time::Duration;

use kube::api::{Api, Patch, PatchParams};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::model::names::OPERATOR;
use crate::model::outcomes::{NO_ANSWER, Outcome};
use crate::observe::api_server::{ApiServer, Lane};

/// An admission webhook may take 10 s.
const WRITE_LIMIT: Duration = Duration::from_secs(15);

/// Why a write was not made.
pub enum Setback {
    /// The decision was made on an object that has since changed or gone.
    Stale,
    Failed(Failure),
}

impl Setback {
    /// `doing` is such as "scale the Deployment".
    pub fn of(doing: &str, error: kube::Error) -> Self {
        let cause = match error {
            kube::Error::Api(status) if status.is_conflict() || status.is_not_found() => return Self::Stale,
            kube::Error::Api(status) if is_namespace_going(&status) => return Self::Stale,
            kube::Error::Api(status) => status.message,
            error => error.to_string(),
        };
        Self::Failed(Failure::new(Reason::ApplyFailed, format!("Cannot {doing}: {cause}")))
    }
}

/// The future of the `calls` is made only once it has a permit. It takes tens of kilobytes.
pub async fn write<T, F: Future<Output = Result<T, Setback>>>(
    server: &ApiServer,
    lane: Lane,
    doing: &str,
    calls: impl FnOnce() -> F,
) -> Outcome<T> {
    let Some(_permit) = server.permit(lane).await else { return Outcome::Deferred };
    let failure = match timeout(WRITE_LIMIT, Box::pin(calls())).await {
        Ok(Ok(result)) => return Outcome::Done(result),
        Ok(Err(Setback::Stale)) => return Outcome::Deferred,
        Ok(Err(Setback::Failed(failure))) => failure,
        Err(_) => no_answer(doing),
    };
    tracing::warn!("{failure}");
    Outcome::Failed(failure)
}

pub fn no_answer(doing: &str) -> Failure {
    Failure::new(Reason::ApplyFailed, format!("Cannot {doing}: {NO_ANSWER}"))
}

/// For a patch that is no apply. It has a manager of its own, so that no apply takes its fields back.
pub fn patch_options(purpose: &str) -> PatchParams {
    PatchParams { field_manager: Some(format!("{OPERATOR}-{purpose}")), ..PatchParams::default() }
}

/// Applies the `operations` of a JSON Patch to an object's status.
pub async fn patch_status<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    name: &str,
    operations: Value,
) -> kube::Result<K> {
    let operations = serde_json::from_value(operations).map_err(kube::Error::SerdeError)?;
    let options = PatchParams { field_manager: Some(OPERATOR.into()), ..PatchParams::default() };
    api.patch_status(name, &options, &Patch::<()>::Json(operations)).await
}

pub fn is_namespace_going(status: &kube::core::Status) -> bool {
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_answer_but_that_the_cache_was_behind_is_a_failure_with_the_words_of_the_server() {
        let failure = |code: u16, reason: &str| {
            let status = json!({"status": "Failure", "code": code, "reason": reason, "message": "words"});
            match Setback::of("scale it", kube::Error::Api(serde_json::from_value(status).unwrap())) {
                Setback::Stale => None,
                Setback::Failed(failure) => Some(failure.to_string()),
            }
        };
        for (code, reason) in [(500, "InternalError"), (429, "TooManyRequests"), (403, "Forbidden")] {
            assert_eq!(failure(code, reason).as_deref(), Some("ApplyFailed: Cannot scale it: words"));
        }
        assert_eq!([failure(409, "Conflict"), failure(404, "NotFound")], [None, None]);
    }
}
