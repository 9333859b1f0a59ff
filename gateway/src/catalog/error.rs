//! The answers for a service that cannot be served.

use weir_protocol::error::ApiError;
use weir_protocol::health::Reason;

/// Why the requests of a service that has no pod may not wait for one.
#[derive(Clone, Copy)]
pub enum NoWait {
    CannotStart(Reason),
    /// The gateway is stopping and no pod is on its way. Holding them would hold up its node's drain.
    Stopping,
}

impl NoWait {
    pub fn error(self) -> ApiError {
        match self {
            Self::CannotStart(reason) => ApiError::cannot_start(reason),
            Self::Stopping => {
                ApiError::new(503, "engine_unavailable", "No pod is ready, and this gateway is stopping. Try again.")
            }
        }
    }
}

/// It is the same whether the service does not exist, has opted out, or is not for this Caller.
pub fn unknown_service() -> ApiError {
    let message = "No such model. /v1/models lists those that you may use. Write a service as NAMESPACE/NAME.";
    ApiError::new(404, "model_not_found", message)
}
