//! The statuses that resources take, as one `kubectl` watch reports them.

use std::process::Stdio;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::harness::commands::PATIENCE;
use crate::support::eventually;

struct Change {
    at: Instant,
    status: Value,
}

pub struct History {
    changes: Arc<Mutex<Vec<Change>>>,
    reader: JoinHandle<()>,
}

impl History {
    /// Turns a `kubectl get` of resources into a watch, and records it until this is dropped.
    pub fn record(mut get: Command) -> Self {
        get.args(["--watch", "--request-timeout", "10m", "-o", r#"jsonpath={.status}{"\n"}"#]);
        // The kill ends only the outer script. kubectl follows at its next line, which nobody reads.
        let mut child = get.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let changes = Arc::new(Mutex::new(Vec::new()));
        let recorded = changes.clone();
        let reader = tokio::spawn(async move {
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                if let Ok(status) = serde_json::from_str(&line) {
                    recorded.lock().push(Change { at: Instant::now(), status });
                }
            }
            child.wait().await.unwrap();
        });
        Self { changes, reader }
    }

    pub fn has_ended(&self) -> bool {
        self.reader.is_finished()
    }

    pub fn latest(&self) -> Option<Value> {
        self.changes.lock().last().map(|change| change.status.clone())
    }

    /// The values that a field of status has taken, without repeats.
    pub fn changes(&self, field: &str) -> Vec<Value> {
        let mut values: Vec<_> = self.changes.lock().iter().map(|change| change.status[field].clone()).collect();
        values.dedup();
        values
    }

    /// When status first passed, at or after `since`.
    pub async fn first(&self, since: Instant, passes: impl Fn(&Value) -> bool) -> Instant {
        let find = async || self.changes.lock().iter().find(|it| it.at >= since && passes(&it.status)).map(|it| it.at);
        eventually(PATIENCE, find, Option::is_some).await.unwrap()
    }
}

impl Drop for History {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
