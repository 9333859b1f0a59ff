//! How a plan's writes went. The next decision observes that.

use std::sync::Arc;

use weir_crds::{Decision, InferenceServiceStatus};
use weir_protocol::failure::Failure;

use super::children::{Deployment, Versions};
use super::plan::Children;

#[derive(Debug)]
pub enum Outcome<T> {
    Done(T),
    /// Nothing is wrong, but the cache was behind or the API server was busy. A later plan asks again.
    Deferred,
    Failed(Failure),
}

/// How the message of a write that timed out ends.
pub const NO_ANSWER: &str = "the API server did not answer.";

impl<T> Outcome<T> {
    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}

/// `None` for a write that was not asked for.
#[derive(Debug, Default)]
pub struct Outcomes {
    pub hand_over: Option<Outcome<()>>,
    pub pods: Option<Outcome<()>>,
    pub groups: Option<Outcome<()>>,
    pub children: Option<Outcome<Applied>>,
    pub count: Option<Outcome<Option<Decision>>>,
    pub sides: Option<Outcome<()>>,
    /// As the API server last returned it. The cache may be behind that.
    pub deployment: Option<Arc<Deployment>>,
    pub status: Option<Outcome<WrittenStatus>>,
}

impl Outcomes {
    /// Whether the next decision would be any different for them.
    pub fn are_news(&self) -> bool {
        fn is_news<T>(outcome: &Option<Outcome<T>>) -> bool {
            matches!(outcome, Some(Outcome::Done(_) | Outcome::Failed(_)))
        }
        let Self { hand_over, pods, groups, children, count, sides, deployment, status: _ } = self;
        is_news(hand_over)
            || is_news(pods)
            || is_news(groups)
            || is_news(children)
            || is_news(count)
            || is_news(sides)
            || deployment.is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    pub children: Children,
    pub versions: Versions,
}

#[derive(Clone, Debug, Default)]
pub struct WrittenStatus {
    pub status: Arc<InferenceServiceStatus>,
    /// The `resourceVersion` that holds it.
    pub version: String,
    /// The one that the cache held when it was written.
    pub superseded_version: Option<String>,
}
