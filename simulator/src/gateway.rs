//! A modelled gateway, which feeds the real [`Dispatcher`].

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::report::Totals;
use weir_scaler::route::{Dispatcher, Request, RequestId, Rules};

/// A request, by its index in the trace, and the id of the pod that it goes to.
pub struct Assignment {
    pub request: usize,
    pub pod: u64,
}

pub struct Gateway {
    pub dispatcher: Dispatcher<u64>,
    /// The dispatcher's id of each request that has arrived.
    ids: Vec<RequestId>,
    /// The index in the trace of each request that waits.
    waiting: HashMap<RequestId, usize>,
    unreported: Totals,
}

impl Gateway {
    pub fn new(rules: Rules) -> Self {
        Self {
            dispatcher: Dispatcher::new(rules),
            ids: Vec::new(),
            waiting: HashMap::new(),
            unreported: Totals::default(),
        }
    }

    /// Queues the trace's next request.
    pub fn arrive(&mut self, now: Duration, bytes: u32, streamed: bool) {
        let id = self.dispatcher.arrive(now, Request { bytes, streamed, ..Request::default() });
        self.waiting.insert(id, self.ids.len());
        self.ids.push(id);
        self.unreported.arrived += 1;
        self.unreported.arrived_bytes += u64::from(bytes);
    }

    /// Refuses a request if it still waits and the queue is too long. Returns whether it did.
    pub fn refuse_if_over_limit(&mut self, now: Duration, request: usize) -> bool {
        let id = self.ids[request];
        if !self.dispatcher.is_over_limit() || self.waiting.remove(&id).is_none() {
            return false;
        }
        self.dispatcher.leave(now, id);
        self.unreported.refused += 1;
        true
    }

    /// The next request to send. A modelled pod refuses none.
    pub fn next(&mut self, now_seconds: f64) -> Option<Assignment> {
        if self.waiting.is_empty() {
            return None;
        }
        let offer = self.dispatcher.next(Duration::from_secs_f64(now_seconds))?;
        Some(Assignment { request: self.waiting.remove(&offer.request)?, pod: offer.pod })
    }

    pub fn first_token(&mut self, now: Duration, request: usize) {
        self.dispatcher.first_token(now, self.ids[request]);
    }

    /// Records an answer's end, with the prefill speed that its pod tells.
    pub fn end(&mut self, now: Duration, request: usize, seconds_per_byte: Option<f64>) {
        self.first_token(now, request);
        self.dispatcher.leave(now, self.ids[request]);
        if let Some(pace) = seconds_per_byte {
            self.dispatcher.set_pace(pace);
        }
    }

    /// What has been counted since the last call.
    pub fn report(&mut self) -> Totals {
        std::mem::take(&mut self.unreported)
    }
}
