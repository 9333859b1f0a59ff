//! Closes the connections of clients that have stopped. One sweep serves them all, so a request sets no timer.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio::time::Instant;

pub const SWEEP_PERIOD: Duration = Duration::from_millis(500);
/// Longer than clients and load balancers keep an idle connection, so that they close first.
const IDLE_LIMIT: Duration = Duration::from_secs(620);
const HEAD_LIMIT: Duration = Duration::from_secs(10);
/// While memory is tight, connections that have no request make way at once, and those that are not read soon.
const UNUSED_LIMIT_WHEN_TIGHT: Duration = Duration::from_secs(1);
const UNREAD_LIMIT_WHEN_TIGHT: Duration = Duration::from_secs(5);

/// A connection goes round these in order, once for each request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Idle,
    ReadingHead,
    /// Until the answer's last byte is buffered. An upload has deadlines of its own.
    Serving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct State {
    stage: Stage,
    /// There is output that the client is not taking.
    is_unread: bool,
    /// Tells a sweep that the connection has left this state and come back.
    changes: u64,
}

impl State {
    /// How long a connection may stay like this.
    fn limit(self, reader_timeout: Duration, is_tight: bool) -> Option<Duration> {
        match self.stage {
            _ if self.is_unread && is_tight => Some(reader_timeout.min(UNREAD_LIMIT_WHEN_TIGHT)),
            _ if self.is_unread => Some(reader_timeout),
            Stage::Serving => None,
            _ if is_tight => Some(UNUSED_LIMIT_WHEN_TIGHT),
            Stage::ReadingHead => Some(HEAD_LIMIT),
            Stage::Idle => Some(IDLE_LIMIT),
        }
    }
}

/// What one connection is doing. Only its own task keeps this alive.
#[derive(Default)]
pub struct Activity {
    state: Mutex<State>,
    task: OnceLock<AbortHandle>,
}

impl Activity {
    pub fn enter(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.stage = stage;
        state.changes += 1;
    }

    pub fn note_input(&self) {
        let mut state = self.state.lock();
        if state.stage == Stage::Idle {
            state.stage = Stage::ReadingHead;
        }
    }

    pub fn set_unread(&self, is_unread: bool) {
        let mut state = self.state.lock();
        state.is_unread = is_unread;
        state.changes += 1;
    }
}

struct Watched {
    activity: Weak<Activity>,
    /// What the sweeps have seen, and since when.
    state: State,
    since: Instant,
}

/// All of a listener's connections.
pub struct Connections {
    watched: Vec<Watched>,
    reader_timeout: Duration,
}

impl Connections {
    pub fn new(reader_timeout: Duration) -> Self {
        Self { watched: Vec::new(), reader_timeout }
    }

    pub fn add(&mut self, now: Instant, activity: &Arc<Activity>, task: AbortHandle) {
        activity.task.get_or_init(|| task);
        self.watched.push(Watched { activity: Arc::downgrade(activity), state: State::default(), since: now });
    }

    /// As of the last sweep.
    pub fn are_all_closed(&self) -> bool {
        self.watched.is_empty()
    }

    pub fn sweep(&mut self, now: Instant, is_tight: bool) {
        self.watched.retain_mut(|watched| {
            let Some(activity) = watched.activity.upgrade() else { return false };
            let state = *activity.state.lock();
            if state != watched.state {
                watched.state = state;
                watched.since = now;
            }
            let is_overdue =
                state.limit(self.reader_timeout, is_tight).is_some_and(|limit| now >= watched.since + limit);
            if is_overdue && let Some(task) = activity.task.get() {
                task.abort();
            }
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a connection is closed, if `act` is done to it each second for an hour.
    async fn closed_at(is_tight: bool, act: impl Fn(&Activity, u64)) -> Option<u64> {
        let (start, activity) = (Instant::now(), Arc::new(Activity::default()));
        let task = tokio::spawn(std::future::pending::<()>());
        let mut connections = Connections::new(Duration::from_secs(60));
        connections.add(start, &activity, task.abort_handle());
        for second in 0..3600 {
            act(&activity, second);
            connections.sweep(start + Duration::from_secs(second), is_tight);
            tokio::task::yield_now().await;
            if task.is_finished() {
                return Some(second);
            }
        }
        None
    }

    #[tokio::test]
    async fn each_way_of_stopping_has_its_deadline_and_a_long_answer_or_a_slow_reader_has_none() {
        let serves = |activity: &Activity, second| {
            if second == 0 {
                activity.enter(Stage::Serving);
            }
        };
        let reads_every = |seconds: u64| {
            move |activity: &Activity, second: u64| {
                serves(activity, second);
                if second.is_multiple_of(seconds) {
                    activity.set_unread(false);
                    activity.set_unread(true);
                }
            }
        };
        for (is_tight, idle, dripping_head, stopped_reader) in [(false, 620, 10, 60), (true, 1, 1, 5)] {
            assert_eq!(closed_at(is_tight, |_, _| {}).await, Some(idle));
            assert_eq!(closed_at(is_tight, |activity, _| activity.note_input()).await, Some(dripping_head));
            assert_eq!(closed_at(is_tight, reads_every(9999)).await, Some(stopped_reader));
            assert_eq!(closed_at(is_tight, reads_every(4)).await, None);
            assert_eq!(closed_at(is_tight, serves).await, None);
        }
    }
}
