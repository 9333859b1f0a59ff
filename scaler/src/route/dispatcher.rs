//! The queue itself, and the choice of a pod.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_protocol::offer::{Refusal, Terms, millis};

use super::pod::{Pod, Vacancy};
use super::request::{Offer, Request, RequestId};
use crate::speed::backlog::{ASSUMED_SECONDS_PER_BYTE, Prompt};

/// While requests wait and there are pods, [`Dispatcher::next`] is due at least this often.
pub const RECHECK_PERIOD: Duration = Duration::from_millis(20);
/// A request that is already late gives way to those that come within this time after it, and to no others.
const LATE_HANDICAP: Duration = Duration::from_secs(30);
/// A request that has waited this share of the target cannot be on time.
const LATE_AFTER: f64 = 0.9;
/// A pod gets its next request once the prefill ahead is down to this share of the target.
const MOST_AHEAD: f64 = 0.05;
/// A pod refuses a request if its prefill ahead exceeds the estimate by this share of the target.
const AHEAD_TOLERANCE: f64 = 0.15;
/// Each running request slows a pod's steps, which settles a choice between pods with no prefill ahead.
const SECONDS_PER_RUNNING: f64 = 0.002;
/// After this many refusals for being busy, a request takes any free slot.
const MOST_BUSY_REFUSALS: u8 = 3;

/// A service's settings for its queue.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_queue: u32,
    /// The target time to the first token.
    pub target: Duration,
}

/// A request that waits or runs.
struct Entry<Address> {
    request: Request,
    arrived: Duration,
    is_late: bool,
    busy_refusals: u8,
    /// `None` while it waits.
    pod: Option<Address>,
}

/// What the queue is sorted by. The least is served first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct QueueKey {
    /// The time of arrival, plus handicaps.
    effective_arrival: Duration,
    id: RequestId,
}

impl<Address> Entry<Address> {
    fn queue_key(&self, id: RequestId) -> QueueKey {
        let for_lateness = if self.is_late { LATE_HANDICAP } else { Duration::ZERO };
        QueueKey { effective_arrival: self.arrived + self.request.handicap + for_lateness, id }
    }
}

/// A pod that could take a request, and what the request could expect there.
struct Candidate<Address> {
    address: Address,
    vacancy: Vacancy,
    /// The part of the request's prompt that the pod has not cached.
    uncached_bytes: u32,
    seconds_ahead: f64,
    first_token_seconds: f64,
}

/// One service's waiting and running requests, and the pods that they can go to.
pub struct Dispatcher<Address> {
    pub rules: Rules,
    pods: BTreeMap<Address, Pod>,
    requests: BTreeMap<RequestId, Entry<Address>>,
    waiting: BTreeSet<QueueKey>,
    /// The prefill speed, as a pod last told it.
    seconds_per_byte: Option<f64>,
    last_id: RequestId,
}

impl<Address: Copy + Ord> Dispatcher<Address> {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            pods: BTreeMap::new(),
            requests: BTreeMap::new(),
            waiting: BTreeSet::new(),
            seconds_per_byte: None,
            last_id: 0,
        }
    }

    /// Sets the pods that take requests from now on, each with its own number of slots.
    pub fn set_pods(&mut self, listed: impl IntoIterator<Item = (Address, u32)>) {
        for pod in self.pods.values_mut() {
            pod.slots = None;
        }
        for (address, slots) in listed {
            self.pods.entry(address).or_default().slots = Some(slots);
        }
        self.pods.retain(|_, pod| pod.is_listed() || pod.in_flight > 0);
    }

    pub fn set_pace(&mut self, seconds_per_byte: f64) {
        if (0.0..1.0).contains(&seconds_per_byte) {
            self.seconds_per_byte = Some(seconds_per_byte);
        }
    }

    pub fn queued(&self) -> u32 {
        self.waiting.len() as u32
    }

    /// The requests that wait or run. Those on pods that are no longer listed are left out, as those pods' slots are.
    pub fn in_flight(&self) -> u32 {
        self.queued() + self.pods.values().filter(|pod| pod.is_listed()).map(|pod| pod.in_flight).sum::<u32>()
    }

    /// Whether more requests wait than the rules allow. Ask once [`Self::next`] has nothing more.
    pub fn is_over_limit(&self) -> bool {
        self.queued() > self.rules.max_queue
    }

    pub fn arrive(&mut self, arrived: Duration, request: Request) -> RequestId {
        self.last_id += 1;
        let id = self.last_id;
        let entry = Entry { request, arrived, is_late: false, busy_refusals: 0, pod: None };
        self.waiting.insert(entry.queue_key(id));
        self.requests.insert(id, entry);
        id
    }

    /// The next offer to make, if one is worth making now.
    pub fn next(&mut self, now: Duration) -> Option<Offer<Address>> {
        let id = self.first_in_queue(now)?;
        let entry = self.requests.get(&id)?;
        let waited = now.saturating_sub(entry.arrived);
        // Waiting here keeps a request free to go to whichever pod is ready first. But it rests on an estimate.
        let avoids_busy_pods = self.seconds_per_byte.is_some()
            && entry.busy_refusals < MOST_BUSY_REFUSALS
            && waited < LATE_HANDICAP
            && !self.is_over_limit();
        let chosen = self.choose(now, &entry.request, avoids_busy_pods)?;

        let seconds_per_byte = self.seconds_per_byte.unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        let entry = self.requests.get_mut(&id)?;
        let pod = self.pods.get_mut(&chosen.address)?;
        self.waiting.remove(&entry.queue_key(id));
        entry.pod = Some(chosen.address);
        pod.offered(now, id, chosen.vacancy);
        let prompt = Prompt { id, streamed: entry.request.streamed, bytes: chosen.uncached_bytes, seconds_per_byte };
        pod.backlog.add(now, prompt);

        let patient = chosen.vacancy == Vacancy::Contested;
        let tolerance = self.rules.target.as_secs_f64() * AHEAD_TOLERANCE;
        let most_ahead_millis = (avoids_busy_pods && !patient).then(|| millis(chosen.seconds_ahead + tolerance));
        let terms = Terms { waited_millis: millis(waited.as_secs_f64()), patient, most_ahead_millis };
        Some(Offer { request: id, pod: chosen.address, terms })
    }

    /// Records that a stream has made its first token, or that an unstreamed answer has come.
    pub fn first_token(&mut self, now: Duration, id: RequestId) {
        let Some(entry) = self.requests.get_mut(&id) else { return };
        if let Some(pod) = entry.pod.and_then(|address| self.pods.get_mut(&address)) {
            pod.served(id);
            pod.backlog.read(now, id);
            pod.cache.add(&std::mem::take(&mut entry.request.prefix));
        }
    }

    /// Puts a request that its pod has refused back in the queue, at the position that it had.
    pub fn refused(&mut self, now: Duration, id: RequestId, refusal: Refusal) {
        let most_believed = self.rules.target / 2;
        if let Some(pod) = self.take_from_pod(now, id) {
            pod.refused(now, id, refusal, most_believed);
        }
        let Some(entry) = self.requests.get_mut(&id) else { return };
        if matches!(refusal, Refusal::Busy(_)) {
            entry.busy_refusals = entry.busy_refusals.saturating_add(1);
        }
        self.waiting.insert(entry.queue_key(id));
    }

    /// Removes a request, whether it waits or runs. Returns whether it was still waiting, and past the target.
    pub fn leave(&mut self, now: Duration, id: RequestId) -> bool {
        self.take_from_pod(now, id);
        let Some(entry) = self.requests.remove(&id) else { return false };
        let was_waiting = self.waiting.remove(&entry.queue_key(id));
        was_waiting && now > entry.arrived + self.rules.target
    }

    fn take_from_pod(&mut self, now: Duration, id: RequestId) -> Option<&mut Pod> {
        let address = self.requests.get_mut(&id)?.pod.take()?;
        let pod = self.pods.get_mut(&address)?;
        pod.in_flight -= 1;
        pod.backlog.withdraw(now, id);
        Some(pod)
    }

    /// The request to serve next. Those at the front that have become late are moved back first.
    fn first_in_queue(&mut self, now: Duration) -> Option<RequestId> {
        loop {
            let key = *self.waiting.first()?;
            let entry = self.requests.get_mut(&key.id)?;
            if entry.is_late || now <= entry.arrived + self.rules.target.mul_f64(LATE_AFTER) {
                return Some(key.id);
            }
            entry.is_late = true;
            self.waiting.remove(&key);
            self.waiting.insert(entry.queue_key(key.id));
        }
    }

    /// The pod with the soonest first token, of those that are worth going to now.
    fn choose(&self, now: Duration, request: &Request, avoids_busy_pods: bool) -> Option<Candidate<Address>> {
        let seconds_per_byte = self.seconds_per_byte.unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        let uncached = |pod: &Pod| request.bytes.saturating_sub(pod.cache.bytes_of(&request.prefix) as u32);
        let candidates = self.pods.iter().filter_map(|(&address, pod)| {
            let vacancy = pod.vacancy(now)?;
            let seconds_ahead = pod.seconds_ahead(now);
            let uncached_bytes = uncached(pod);
            let first_token_seconds = seconds_ahead
                + f64::from(uncached_bytes) * seconds_per_byte
                + f64::from(pod.in_flight) * SECONDS_PER_RUNNING;
            Some(Candidate { address, vacancy, uncached_bytes, seconds_ahead, first_token_seconds })
        });
        let most_uncached = LazyCell::new(|| self.pods.values().map(uncached).max().unwrap_or(0));
        let target = self.rules.target.as_secs_f64();
        let is_worth_going = |candidate: &Candidate<Address>| {
            if !avoids_busy_pods || candidate.seconds_ahead <= target * MOST_AHEAD {
                return true;
            }
            // A pod that has cached the prefix is worth as long a wait as that saves, within half the target.
            let saved_seconds = f64::from(*most_uncached - candidate.uncached_bytes) * seconds_per_byte;
            candidate.seconds_ahead <= saved_seconds.min(target / 2.0)
        };
        candidates.filter(is_worth_going).min_by(|one, other| {
            one.vacancy.cmp(&other.vacancy).then(one.first_token_seconds.total_cmp(&other.first_token_seconds))
        })
    }
}
