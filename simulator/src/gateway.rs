//! A modelled gateway, which feeds the real [`Dispatcher`].

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::offer::Refusal;
use weir_protocol::priority::Priority;
use weir_protocol::report::Totals;
use weir_scaler::route::{Dispatcher, Request, RequestId, Rules};

use crate::job::Job;
use crate::trace::Arrival;

/// A job, and the id of the pod that it goes to.
pub struct Assignment {
    pub job: Job,
    pub pod: u64,
}

pub struct Gateway {
    pub dispatcher: Dispatcher<u64>,
    /// The dispatcher's id of each request of the trace that has arrived.
    ids: Vec<RequestId>,
    /// The index in the trace of each request that waits.
    waiting: HashMap<RequestId, usize>,
    /// One such request always waits.
    flex: Option<Arrival>,
    streamed: bool,
    unreported: Totals,
}

impl Gateway {
    pub fn new(rules: Rules, flex: Option<Arrival>, streamed: bool) -> Self {
        Self {
            dispatcher: Dispatcher::new(rules),
            ids: Vec::new(),
            waiting: HashMap::new(),
            flex,
            streamed,
            unreported: Totals::default(),
        }
    }

    /// Queues the trace's next request.
    pub fn arrive(&mut self, now: Duration, bytes: u32) {
        let request =
            Request { bytes, streamed: self.streamed, handicap: Priority::Normal.handicap(), ..Request::default() };
        let id = self.dispatcher.arrive(now, request);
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

    /// The next job to send. A modelled pod refuses none.
    pub fn next(&mut self, now_seconds: f64) -> Option<Assignment> {
        if self.waiting.is_empty() && self.flex.is_none() {
            return None;
        }
        let now = Duration::from_secs_f64(now_seconds);
        if let Some(flex) = self.flex.filter(|_| self.dispatcher.queued_flex() == 0) {
            self.dispatcher.arrive(now, Request { bytes: flex.prompt_bytes(), is_flex: true, ..Request::default() });
        }
        let offer = self.dispatcher.next(now)?;
        let job = self.waiting.remove(&offer.request).map_or(Job::Flex(offer.request), Job::Request);
        Some(Assignment { job, pod: offer.pod })
    }

    /// Records that a flex job has made way, and waits again.
    pub fn take_back(&mut self, now: f64, job: Job) {
        self.dispatcher.refused(Duration::from_secs_f64(now), self.id_of(job), Refusal::Full);
    }

    /// A pod holds a flex stream back, so only its end is seen.
    pub fn first_token(&mut self, now: f64, job: Job) {
        if !job.is_flex() {
            self.dispatcher.first_token(Duration::from_secs_f64(now), self.id_of(job));
        }
    }

    /// Records an answer's end, with the prefill speed that its pod tells.
    pub fn end(&mut self, now: f64, job: Job, seconds_per_byte: Option<f64>) {
        let now = Duration::from_secs_f64(now);
        self.dispatcher.first_token(now, self.id_of(job));
        self.dispatcher.leave(now, self.id_of(job));
        if let Some(pace) = seconds_per_byte {
            self.dispatcher.set_pace(pace);
        }
    }

    /// What has been counted since the last call.
    pub fn report(&mut self) -> Totals {
        std::mem::take(&mut self.unreported)
    }

    fn id_of(&self, job: Job) -> RequestId {
        match job {
            Job::Request(index) => self.ids[index],
            Job::Flex(id) => id,
        }
    }
}
