//! Runs one service's [`Dispatcher`] on the clock, and tells each request when it has an offer to make.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout_at};
use weir_protocol::error::ApiError;
use weir_protocol::health::CALM_PERIOD;
use weir_protocol::offer::Refusal;
use weir_protocol::peak::RecentPeak;
use weir_protocol::queues::QueueReport;
use weir_scaler::route::{Dispatcher, Offer, RECHECK_PERIOD, Request, RequestId, Rules};

use super::error::unknown_service;

/// While a pod's first probe is under way, this many requests may wait past `queue.maxLength`. That pod may well have
/// slots for them.
const EXTRA_LENGTH_WHILE_PROBING: u32 = 256;

type OfferReceiver = oneshot::Receiver<Offer<SocketAddr>>;

pub struct Queue {
    state: Mutex<QueueState>,
    started: Instant,
    /// The whole gateway's count, which the operator waits on.
    wakes: watch::Sender<u64>,
}

/// What kinds of pod a service has.
#[derive(Clone, Copy, Default)]
pub struct Capacity {
    pub has_listed_pods: bool,
    pub has_usable_pods: bool,
    pub has_unprobed_pods: bool,
}

struct QueueState {
    dispatcher: Dispatcher<SocketAddr>,
    waiting: HashMap<RequestId, oneshot::Sender<Offer<SocketAddr>>>,
    capacity: Capacity,
    is_closed: bool,
    is_rechecking: bool,
    counts: QueueReport,
    peak: RecentPeak,
    last_refusal: Option<Duration>,
}

/// A request's claim on its position in the queue, and later on a pod's slot. Dropping it gives that up.
pub struct Ticket {
    queue: Arc<Queue>,
    id: RequestId,
    offer: OfferReceiver,
}

impl QueueState {
    /// In a closed queue, the receiver fails at once.
    fn expect_offer(&mut self, id: RequestId) -> OfferReceiver {
        let (sender, receiver) = oneshot::channel();
        if !self.is_closed {
            self.waiting.insert(id, sender);
        }
        receiver
    }

    fn dispatch(&mut self, now: Duration) {
        while let Some(offer) = self.dispatcher.next(now) {
            if let Some(sender) = self.waiting.remove(&offer.request) {
                // If that request has just gone, dropping its ticket frees the pod.
                let _ = sender.send(offer);
            }
        }
    }

    fn is_over_limit(&self) -> bool {
        let extra = if self.capacity.has_unprobed_pods { EXTRA_LENGTH_WHILE_PROBING } else { 0 };
        self.dispatcher.queued() > self.dispatcher.rules.max_queue.saturating_add(extra)
    }

    fn count_refusal(&mut self, now: Duration) {
        self.counts.refused += 1;
        self.last_refusal = Some(now);
    }

    fn needs_rechecks(&self) -> bool {
        self.capacity.has_usable_pods && self.dispatcher.queued() > 0
    }
}

impl Queue {
    pub fn new(rules: Rules, wakes: watch::Sender<u64>) -> Arc<Self> {
        let state = QueueState {
            dispatcher: Dispatcher::new(rules),
            waiting: HashMap::new(),
            capacity: Capacity::default(),
            is_closed: false,
            is_rechecking: false,
            counts: QueueReport::default(),
            peak: RecentPeak::default(),
            last_refusal: None,
        };
        Arc::new(Self { state: Mutex::new(state), started: Instant::now(), wakes })
    }

    /// `slots` has those of each usable pod.
    pub fn update(self: &Arc<Self>, rules: Rules, capacity: Capacity, slots: BTreeMap<SocketAddr, u32>) {
        self.change(|state, _| {
            state.capacity = capacity;
            state.dispatcher.rules = rules;
            state.dispatcher.set_pods(slots);
        });
    }

    pub fn close(self: &Arc<Self>) {
        self.change(|state, _| {
            state.is_closed = true;
            state.capacity = Capacity::default();
            state.dispatcher.set_pods([]);
            state.waiting.clear();
        });
    }

    pub fn enter(self: &Arc<Self>, arrived: Instant, request: Request) -> Result<Ticket, ApiError> {
        let mut is_wake = false;
        let entered = self.change(|state, now| {
            is_wake = !state.capacity.has_listed_pods && state.dispatcher.queued() == 0;
            state.counts.arrived += 1;
            state.counts.arrived_bytes += u64::from(request.bytes);
            let id = state.dispatcher.arrive(arrived - self.started, request);
            let offer = state.expect_offer(id);
            state.dispatch(now);
            if state.is_over_limit() && state.waiting.remove(&id).is_some() {
                state.dispatcher.leave(now, id);
                state.count_refusal(now);
                return Err(ApiError::queue_full());
            }
            Ok(Ticket { queue: self.clone(), id, offer })
        });
        if is_wake {
            self.wake();
        }
        entered
    }

    /// Counts a request that was turned away for lack of memory. It is demand all the same.
    pub fn count_refusal(self: &Arc<Self>) {
        self.change(QueueState::count_refusal);
    }

    /// Tells the operator now, and not with the next report.
    pub fn wake(&self) {
        self.state.lock().counts.wakes += 1;
        self.wakes.send_modify(|wakes| *wakes += 1);
    }

    pub fn report(&self) -> QueueReport {
        let state = self.state.lock();
        let now = self.started.elapsed();
        QueueReport {
            queued: state.dispatcher.queued(),
            peak_in_flight: state.peak.within(now, CALM_PERIOD),
            refusing: state.last_refusal.is_some_and(|refused| now < refused + CALM_PERIOD),
            ..state.counts
        }
    }

    /// Makes the change, and then every offer that it allows.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut QueueState, Duration) -> T) -> T {
        let state = &mut *self.state.lock();
        let now = self.started.elapsed();
        let result = change(state, now);
        state.dispatch(now);
        state.peak.set(now, state.dispatcher.in_flight());
        if state.needs_rechecks() && !state.is_rechecking {
            state.is_rechecking = true;
            tokio::spawn(self.clone().recheck());
        }
        result
    }

    async fn recheck(self: Arc<Self>) {
        loop {
            sleep(RECHECK_PERIOD).await;
            let mut state = self.state.lock();
            state.dispatch(self.started.elapsed());
            state.is_rechecking = state.needs_rechecks();
            if !state.is_rechecking {
                return;
            }
        }
    }
}

impl Ticket {
    /// Waits until there is a pod to offer the request to.
    pub async fn next_offer(&mut self, arrived: Instant, max_wait: Duration) -> Result<Offer<SocketAddr>, ApiError> {
        match timeout_at(arrived + max_wait, &mut self.offer).await {
            Ok(offer) => offer.map_err(|_| unknown_service()),
            Err(_) => Err(self.time_out(max_wait)),
        }
    }

    pub fn time_out(&self, max_wait: Duration) -> ApiError {
        self.queue.change(|state, now| {
            state.dispatcher.leave(now, self.id);
            state.count_refusal(now);
        });
        ApiError::queue_timeout(max_wait)
    }

    /// The pod did not take the request, which goes back to the position that it had.
    pub fn requeue(&mut self, refusal: Refusal) {
        self.offer = self.queue.change(|state, now| {
            state.dispatcher.refused(now, self.id, refusal);
            state.expect_offer(self.id)
        });
    }

    pub fn first_token(&self) {
        self.queue.change(|state, now| state.dispatcher.first_token(now, self.id));
    }

    pub fn learn_pace(&self, seconds_per_byte: f64) {
        self.queue.state.lock().dispatcher.set_pace(seconds_per_byte);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.queue.change(|state, now| {
            state.waiting.remove(&self.id);
            let waited_past_target = state.dispatcher.leave(now, self.id);
            if waited_past_target {
                // A client that gives up on such a wait has been refused in all but name.
                state.counts.refused += 1;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_comes_before_the_first_probe_ends_is_no_wake_and_no_refusal() {
        let rules = Rules { max_queue: 0, target: Duration::from_secs(2) };
        let queue = Queue::new(rules, watch::Sender::new(0));
        let probing = Capacity { has_listed_pods: true, has_usable_pods: false, has_unprobed_pods: true };
        queue.update(rules, probing, BTreeMap::new());
        let mut ticket = queue.enter(Instant::now(), Request::default()).unwrap();
        let report = queue.report();
        assert_eq!((report.queued, report.wakes, report.refused), (1, 0, 0));

        let pod = ([127, 0, 0, 1], 1).into();
        let probed = Capacity { has_listed_pods: true, has_usable_pods: true, has_unprobed_pods: false };
        queue.update(rules, probed, [(pod, 1)].into());
        assert_eq!(ticket.next_offer(Instant::now(), Duration::from_secs(1)).await.unwrap().pod, pod);
        assert_eq!(queue.enter(Instant::now(), Request::default()).err(), Some(ApiError::queue_full()));
    }
}
