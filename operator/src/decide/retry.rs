//! When to try a failed write again.

use std::time::Duration;

use weir_protocol::failure::Failure;
use weir_protocol::health::Reason;

use crate::model::outcomes::Outcome;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Mostly only an edit mends an invalid spec, but an admission policy refuses with the same code.
const INVALID_PAUSE: Duration = Duration::from_secs(60);

/// The state of one kind of write.
#[derive(Debug, Default)]
pub enum Retry {
    #[default]
    Clear,
    Failed {
        failure: Failure,
        pause: Duration,
        due_at: Duration,
    },
}

impl Retry {
    /// Returns the result of a write that succeeded. The pause doubles with each failure, up to `longest`.
    pub fn note<'a, T>(&mut self, outcome: Option<&'a Outcome<T>>, now: Duration, longest: Duration) -> Option<&'a T> {
        match outcome? {
            Outcome::Done(result) => {
                *self = Self::Clear;
                return Some(result);
            }
            Outcome::Deferred => {}
            Outcome::Failed(failure) => {
                let pause = match self {
                    _ if failure.reason == Reason::InvalidSpec => INVALID_PAUSE,
                    Self::Clear => FIRST_PAUSE,
                    Self::Failed { pause, .. } => longest.min(*pause * 2),
                };
                *self = Self::Failed { failure: failure.clone(), pause, due_at: now + pause };
            }
        }
        None
    }

    /// For when there is something else to write.
    pub fn hurry(&mut self) {
        if let Self::Failed { due_at, .. } = self {
            *due_at = Duration::ZERO;
        }
    }

    pub fn is_due(&self, now: Duration) -> bool {
        match self {
            Self::Clear => true,
            Self::Failed { due_at, .. } => now >= *due_at,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Clear => None,
            Self::Failed { failure, .. } => Some(failure),
        }
    }
}
