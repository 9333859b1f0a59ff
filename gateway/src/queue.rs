//! Runs one service's [`Dispatcher`] on the clock, and wakes each request when it has an offer to make.

use std::collections::HashMap;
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
use weir_scaler::dispatch::{Dispatcher, Offer, RECHECK_PERIOD, Request, RequestId, Rules};

use crate::request::unknown_service;

pub struct Queue {
    state: Mutex<State>,
    started: Instant,
    /// The whole gateway's count, which the operator waits on.
    wakes: watch::Sender<u64>,
}

struct State {
    dispatcher: Dispatcher<SocketAddr>,
    waiting: HashMap<RequestId, oneshot::Sender<Offer<SocketAddr>>>,
    has_pods: bool,
    is_closed: bool,
    is_rechecking: bool,
    counts: QueueReport,
    peak: RecentPeak,
    last_refusal: Option<Duration>,
}

/// A request's place, in the queue or on a pod. Dropping it gives that up.
pub struct Place {
    queue: Arc<Queue>,
    id: RequestId,
    turn: oneshot::Receiver<Offer<SocketAddr>>,
}

impl State {
    fn await_turn(&mut self, id: RequestId) -> oneshot::Receiver<Offer<SocketAddr>> {
        let (sender, receiver) = oneshot::channel();
        self.waiting.extend((!self.is_closed).then_some((id, sender)));
        receiver
    }

    fn dispatch(&mut self, now: Duration) {
        while let Some(offer) = self.dispatcher.next(now) {
            // If that request has just gone, dropping its place frees the pod.
            let _ = self.waiting.remove(&offer.request).map(|turn| turn.send(offer));
        }
    }

    fn refuse(&mut self, now: Duration) {
        self.counts.refused += 1;
        self.last_refusal = Some(now);
    }

    fn needs_rechecks(&self) -> bool {
        self.has_pods && self.dispatcher.queued() > 0
    }
}

impl Queue {
    pub fn new(rules: Rules, wakes: watch::Sender<u64>) -> Arc<Self> {
        let state = State {
            dispatcher: Dispatcher::new(rules),
            waiting: HashMap::new(),
            has_pods: false,
            is_closed: false,
            is_rechecking: false,
            counts: QueueReport::default(),
            peak: RecentPeak::default(),
            last_refusal: None,
        };
        Arc::new(Self { state: Mutex::new(state), started: Instant::now(), wakes })
    }

    pub fn update(self: &Arc<Self>, rules: Rules, pods: Vec<SocketAddr>) {
        self.change(|state, _| {
            (state.dispatcher.rules, state.has_pods) = (rules, !pods.is_empty());
            state.dispatcher.set_pods(pods);
        });
    }

    pub fn close(self: &Arc<Self>) {
        self.change(|state, _| {
            (state.is_closed, state.has_pods) = (true, false);
            state.dispatcher.set_pods([]);
            state.waiting.clear();
        });
    }

    pub fn enter(self: &Arc<Self>, arrived: Instant, request: Request) -> Result<Place, ApiError> {
        let (entered, wakes) = self.change(|state, now| {
            let wakes = !state.has_pods && state.dispatcher.queued() == 0;
            state.counts.arrived += 1;
            state.counts.arrived_bytes += u64::from(request.bytes);
            let id = state.dispatcher.arrive(arrived - self.started, request);
            let turn = state.await_turn(id);
            state.dispatch(now);
            if state.dispatcher.is_over_limit() && state.waiting.remove(&id).is_some() {
                state.dispatcher.leave(now, id);
                state.refuse(now);
                return (None, wakes);
            }
            (Some((id, turn)), wakes)
        });
        if wakes {
            self.wake();
        }
        entered.map(|(id, turn)| Place { queue: self.clone(), id, turn }).ok_or_else(ApiError::queue_full)
    }

    /// Counts a request that was turned away for lack of room. It is demand all the same.
    pub fn refuse(self: &Arc<Self>) {
        self.change(State::refuse);
    }

    /// Tells the operator now, and not with the next report.
    pub fn wake(&self) {
        self.state.lock().counts.wakes += 1;
        self.wakes.send_modify(|wakes| *wakes += 1);
    }

    pub fn report(&self) -> QueueReport {
        let (state, now) = (self.state.lock(), self.started.elapsed());
        QueueReport {
            queued: state.dispatcher.queued(),
            peak_in_flight: state.peak.within(now, CALM_PERIOD),
            refusing: state.last_refusal.is_some_and(|refused| now < refused + CALM_PERIOD),
            ..state.counts
        }
    }

    /// Makes the change, and then every offer that it allows.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let (state, now) = (&mut *self.state.lock(), self.started.elapsed());
        let result = change(state, now);
        state.dispatch(now);
        state.peak.set(now, state.dispatcher.in_flight());
        if state.needs_rechecks() && !std::mem::replace(&mut state.is_rechecking, true) {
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

impl Place {
    /// Waits until there is a pod to offer the request to.
    pub async fn turn(&mut self, arrived: Instant, max_wait: Duration) -> Result<Offer<SocketAddr>, ApiError> {
        match timeout_at(arrived + max_wait, &mut self.turn).await {
            Ok(offer) => offer.map_err(|_| unknown_service()),
            Err(_) => Err(self.time_out(max_wait)),
        }
    }

    pub fn time_out(&self, max_wait: Duration) -> ApiError {
        self.queue.change(|state, now| {
            state.dispatcher.leave(now, self.id);
            state.refuse(now);
        });
        ApiError::queue_timeout(max_wait)
    }

    pub fn refused(&mut self, refusal: Refusal) {
        self.turn = self.queue.change(|state, now| {
            state.dispatcher.refused(now, self.id, refusal);
            state.await_turn(self.id)
        });
    }

    pub fn first_token(&self) {
        self.queue.change(|state, now| state.dispatcher.first_token(now, self.id));
    }

    pub fn learn_pace(&self, seconds_per_byte: f64) {
        self.queue.state.lock().dispatcher.set_pace(seconds_per_byte);
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queue.change(|state, now| {
            state.waiting.remove(&self.id);
            // A client that gives up on a wait past the target has been refused in all but name.
            state.counts.refused += u64::from(state.dispatcher.leave(now, self.id));
        });
    }
}
