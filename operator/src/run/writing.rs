//! The writes of one service that are under way, and how the last ones went.

use tokio::task::{JoinError, JoinSet};

use crate::model::outcomes::{Outcome, Outcomes, WrittenStatus};
use crate::serve::metrics::Metrics;

/// One plan's writes at most. They run beside the passes, so that one that hangs does not stop the report.
#[derive(Default)]
pub struct Writing {
    task: JoinSet<Option<Outcomes>>,
    /// For the next decision.
    outcomes: Outcomes,
}

impl Writing {
    /// `writes` give `None` if this operator stops leading.
    pub fn start(&mut self, writes: impl Future<Output = Option<Outcomes>> + Send + 'static) {
        self.task.spawn(writes);
    }

    pub fn is_under_way(&self) -> bool {
        !self.task.is_empty()
    }

    pub fn note_status(&mut self, outcome: Option<Outcome<WrittenStatus>>) {
        self.outcomes.status = outcome;
    }

    /// Returns once the writes have ended, unless nothing came of them: thousands of services may lack a permit at once.
    pub async fn news(&mut self, metrics: &Metrics) {
        if let Some(ended) = self.task.join_next().await {
            self.note(ended, metrics);
        }
        if !self.outcomes.are_news() {
            std::future::pending::<()>().await;
        }
    }

    pub fn take_outcomes(&mut self, metrics: &Metrics) -> Outcomes {
        if let Some(ended) = self.task.try_join_next() {
            self.note(ended, metrics);
        }
        metrics.count(&self.outcomes);
        std::mem::take(&mut self.outcomes)
    }

    fn note(&mut self, ended: Result<Option<Outcomes>, JoinError>, metrics: &Metrics) {
        match ended {
            Ok(Some(outcomes)) => self.outcomes = Outcomes { status: self.outcomes.status.take(), ..outcomes },
            Ok(None) => {}
            Err(_) => metrics.count_panic(),
        }
    }
}
