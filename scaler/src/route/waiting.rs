//! The requests that wait, in the order of service and in the order of shedding.

use std::collections::BTreeSet;
use std::time::Duration;

use super::entry::{Entry, QueueKey};
use super::request::RequestId;

/// The greatest is shed first: the newest of the lowest priority.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ShedKey {
    handicap: Duration,
    id: RequestId,
}

#[derive(Default)]
pub struct Waiting {
    to_serve: BTreeSet<QueueKey>,
    to_shed: BTreeSet<ShedKey>,
}

impl Waiting {
    pub fn insert<Address>(&mut self, id: RequestId, entry: &Entry<Address>) {
        self.to_serve.insert(entry.queue_key(id));
        self.to_shed.insert(ShedKey { handicap: entry.request.handicap, id });
    }

    /// Returns whether it was waiting.
    pub fn remove<Address>(&mut self, id: RequestId, entry: &Entry<Address>) -> bool {
        self.to_shed.remove(&ShedKey { handicap: entry.request.handicap, id });
        self.to_serve.remove(&entry.queue_key(id))
    }

    pub fn count(&self) -> u32 {
        self.to_serve.len() as u32
    }

    pub fn in_order(&self) -> impl Iterator<Item = RequestId> {
        self.to_serve.iter().map(|key| key.id)
    }

    pub fn first(&self) -> Option<RequestId> {
        self.in_order().next()
    }

    pub fn first_to_shed(&self) -> Option<RequestId> {
        self.to_shed.last().map(|key| key.id)
    }
}
