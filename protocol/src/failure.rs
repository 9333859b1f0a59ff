//! Why a container gave up. It travels to the operator in the container's termination message.

use crate::health::Reason;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// Reads what `Display` wrote. Any other text, such as the tail of a log, gives `None`.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, message) = text.split_once(": ")?;
        let reason = serde_json::from_value(name.into()).ok()?;
        (reason != Reason::Unknown).then(|| Self::new(reason, message.trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_survives_the_trip_and_a_log_line_is_none() {
        let failure = Failure::new(Reason::ModelNotFound, "no file: here");
        assert_eq!(Failure::parse(&failure.to_string()), Some(failure));
        assert_eq!(Failure::parse("ValueError: bad shape"), None);
    }
}
