//! The requests that wait, in the order of service and in the order of shedding.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::entry::{Entry, QueueKey};
use super::fairness::{CallerId, Fairness};
use super::request::RequestId;

/// The greatest is shed first: the newest of the lowest priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ShedKey {
    handicap: Duration,
    id: RequestId,
}

/// One caller's requests. It is never empty.
#[derive(Default)]
struct Line {
    weight: u32,
    to_serve: BTreeSet<QueueKey>,
    to_shed: BTreeSet<ShedKey>,
}

impl Line {
    fn length_per_share(&self) -> f64 {
        self.to_serve.len() as f64 / f64::from(self.weight)
    }
}

#[derive(Default)]
pub struct Waiting {
    lines: BTreeMap<CallerId, Line>,
    count: u32,
}

impl Waiting {
    pub fn insert<Address>(&mut self, id: RequestId, entry: &Entry<Address>) {
        let line = self.lines.entry(entry.request.share.caller).or_default();
        line.weight = entry.request.share.weight;
        line.to_shed.insert(ShedKey { handicap: entry.request.handicap, id });
        self.count += u32::from(line.to_serve.insert(entry.queue_key(id)));
    }

    /// Returns whether it was waiting.
    pub fn remove<Address>(&mut self, id: RequestId, entry: &Entry<Address>) -> bool {
        let caller = entry.request.share.caller;
        let Some(line) = self.lines.get_mut(&caller) else { return false };
        line.to_shed.remove(&ShedKey { handicap: entry.request.handicap, id });
        let was_waiting = line.to_serve.remove(&entry.queue_key(id));
        self.count -= u32::from(was_waiting);
        if line.to_serve.is_empty() {
            self.lines.remove(&caller);
        }
        was_waiting
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// The line of the caller whose turn it is, and then the others.
    pub fn in_order(&self, fairness: &Fairness) -> impl Iterator<Item = RequestId> {
        let next = self.lines.iter().min_by_key(|&(&caller, line)| (fairness.position(caller), line.to_serve.first()));
        let others = self.lines.iter().filter(move |&(caller, _)| Some(caller) != next.map(|(next, _)| next));
        next.into_iter().chain(others).flat_map(|(_, line)| &line.to_serve).map(|key| key.id)
    }

    /// Of the callers that have only one request, that of the one whose turn comes soonest.
    pub fn first_quiet(&self, fairness: &Fairness) -> Option<RequestId> {
        let quiet = self.lines.iter().filter(|&(&caller, _)| fairness.is_quiet(caller));
        let (_, line) = quiet.min_by_key(|&(&caller, line)| (fairness.position(caller), line.to_serve.first()))?;
        line.to_serve.first().map(|key| key.id)
    }

    /// From the line that is longest for its share.
    pub fn first_to_shed(&self) -> Option<RequestId> {
        let longest = self.lines.values().max_by(|one, other| {
            let by_length = one.length_per_share().total_cmp(&other.length_per_share());
            by_length.then(one.to_shed.last().cmp(&other.to_shed.last()))
        });
        Some(longest?.to_shed.last()?.id)
    }
}
