//! One service's queue in a gateway: which request goes next, and to which pod.

mod pod;
mod prefix;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weir_protocol::offer::{Refusal, Terms, millis};

use crate::backlog::{ASSUMED_SECONDS_PER_BYTE, Prompt};
use pod::{Pod, Vacancy};
pub use prefix::Prefix;

/// While requests wait and there are pods, [`Dispatcher::next`] is due at least this often.
pub const RECHECK_PERIOD: Duration = Duration::from_millis(20);
/// A request that is already late gives way to those that come within this time after it, and to no others.
const LATE_HANDICAP: Duration = Duration::from_secs(30);
/// These three are shares of the target. A request that has waited this long cannot be on time.
const LATE_AFTER: f64 = 0.9;
/// A pod gets its next request once the prefill ahead is this short.
const MOST_AHEAD: f64 = 0.05;
/// A pod refuses a request if it has this much more prefill ahead than was thought.
const SURPRISE: f64 = 0.15;
/// Each running request slows a pod's steps, which settles a choice between pods with no prefill ahead.
const SECONDS_PER_RUNNING: f64 = 0.002;
/// After this many refusals for being busy, a request takes what it can get.
const MOST_CHOOSY_OFFERS: u8 = 3;

pub type RequestId = u64;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub slots: u32,
    pub max_queue: u32,
    /// For the first token.
    pub target: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// How much later than its arrival it stands in the queue, for its priority.
    pub handicap: Duration,
    pub bytes: u32,
    pub streamed: bool,
    pub prefix: Prefix,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer<Address> {
    pub request: RequestId,
    pub pod: Address,
    pub terms: Terms,
}

struct Entry<Address> {
    request: Request,
    arrived: Duration,
    is_late: bool,
    busy_refusals: u8,
    pod: Option<Address>,
}

impl<Address> Entry<Address> {
    fn place(&self) -> Duration {
        self.arrived + self.request.handicap + LATE_HANDICAP * self.is_late.into()
    }
}

struct Choice<Address> {
    address: Address,
    vacancy: Vacancy,
    /// Of the request's prompt, what the pod does not hold.
    unread_bytes: u32,
    /// These two are seconds.
    ahead: f64,
    first_token: f64,
}

pub struct Dispatcher<Address> {
    pub rules: Rules,
    pods: BTreeMap<Address, Pod>,
    requests: BTreeMap<RequestId, Entry<Address>>,
    /// In the order of service.
    waiting: BTreeSet<(Duration, RequestId)>,
    /// As a pod last told it.
    seconds_per_byte: Option<f64>,
    next_id: RequestId,
}

impl<Address: Copy + Ord> Dispatcher<Address> {
    pub fn new(rules: Rules) -> Self {
        let (pods, requests, waiting) = Default::default();
        Self { rules, pods, requests, waiting, seconds_per_byte: None, next_id: 0 }
    }

    /// The pods that take requests from now on.
    pub fn set_pods(&mut self, listed: impl IntoIterator<Item = Address>) {
        self.pods.values_mut().for_each(|pod| pod.is_listed = false);
        listed.into_iter().for_each(|address| self.pods.entry(address).or_default().is_listed = true);
        self.pods.retain(|_, pod| pod.is_listed || pod.in_flight > 0);
    }

    pub fn set_pace(&mut self, seconds_per_byte: f64) {
        if (0.0..1.0).contains(&seconds_per_byte) {
            self.seconds_per_byte = Some(seconds_per_byte);
        }
    }

    pub fn queued(&self) -> u32 {
        self.waiting.len() as u32
    }

    /// Those on pods that are going are left out, as those pods' slots are.
    pub fn in_flight(&self) -> u32 {
        self.queued() + self.pods.values().filter(|pod| pod.is_listed).map(|pod| pod.in_flight).sum::<u32>()
    }

    /// Ask once [`Self::next`] has nothing more.
    pub fn is_over_limit(&self) -> bool {
        self.queued() > self.rules.max_queue
    }

    pub fn arrive(&mut self, arrived: Duration, request: Request) -> RequestId {
        self.next_id += 1;
        let entry = Entry { request, arrived, is_late: false, busy_refusals: 0, pod: None };
        self.waiting.insert((entry.place(), self.next_id));
        self.requests.insert(self.next_id, entry);
        self.next_id
    }

    /// The next offer to make, if one is worth making now.
    pub fn next(&mut self, now: Duration) -> Option<Offer<Address>> {
        let id = self.first_in_line(now)?;
        let entry = self.requests.get(&id)?;
        let waited = now.saturating_sub(entry.arrived);
        // Waiting here keeps a request free to go to whichever pod is ready first. But it rests on an estimate.
        let is_choosy = self.seconds_per_byte.is_some()
            && entry.busy_refusals < MOST_CHOOSY_OFFERS
            && waited < LATE_HANDICAP
            && !self.is_over_limit();
        let choice = self.choose(now, &entry.request, is_choosy)?;

        let (entry, pod) = self.requests.get_mut(&id).zip(self.pods.get_mut(&choice.address))?;
        self.waiting.remove(&(entry.place(), id));
        entry.pod = Some(choice.address);
        let patient = choice.vacancy == Vacancy::Contested;
        pod.offered(now, id, choice.vacancy);
        let seconds_per_byte = self.seconds_per_byte.unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        pod.backlog
            .add(now, Prompt { id, streamed: entry.request.streamed, bytes: choice.unread_bytes, seconds_per_byte });
        let tolerance = self.rules.target.as_secs_f64() * SURPRISE;
        let most_ahead_millis = (is_choosy && !patient).then(|| millis(choice.ahead + tolerance));
        let terms = Terms { waited_millis: millis(waited.as_secs_f64()), patient, most_ahead_millis };
        Some(Offer { request: id, pod: choice.address, terms })
    }

    /// The stream has made its first token, or the unstreamed answer has come.
    pub fn first_token(&mut self, now: Duration, id: RequestId) {
        let Some(entry) = self.requests.get_mut(&id) else { return };
        if let Some(pod) = entry.pod.and_then(|address| self.pods.get_mut(&address)) {
            pod.served(id);
            pod.backlog.read(now, id);
            pod.held.add(&std::mem::take(&mut entry.request.prefix));
        }
    }

    /// The request goes back to the place that it had.
    pub fn refused(&mut self, now: Duration, id: RequestId, refusal: Refusal) {
        let longest = self.rules.target / 2;
        if let Some(pod) = self.take_from_pod(now, id) {
            pod.refused(now, id, refusal, longest);
        }
        if let Some(entry) = self.requests.get_mut(&id) {
            entry.busy_refusals = entry.busy_refusals.saturating_add(matches!(refusal, Refusal::Busy(_)).into());
            self.waiting.insert((entry.place(), id));
        }
    }

    /// Whether it waits or runs. Returns whether it was still waiting, and past the target.
    pub fn leave(&mut self, now: Duration, id: RequestId) -> bool {
        self.take_from_pod(now, id);
        let entry = self.requests.remove(&id);
        entry.is_some_and(|entry| self.waiting.remove(&(entry.place(), id)) && now > entry.arrived + self.rules.target)
    }

    fn take_from_pod(&mut self, now: Duration, id: RequestId) -> Option<&mut Pod> {
        let pod = self.pods.get_mut(&self.requests.get_mut(&id)?.pod.take()?)?;
        pod.in_flight -= 1;
        pod.backlog.withdraw(now, id);
        Some(pod)
    }

    fn first_in_line(&mut self, now: Duration) -> Option<RequestId> {
        loop {
            let &(place, id) = self.waiting.first()?;
            let entry = self.requests.get_mut(&id)?;
            if entry.is_late || now <= entry.arrived + self.rules.target.mul_f64(LATE_AFTER) {
                return Some(id);
            }
            entry.is_late = true;
            self.waiting.remove(&(place, id));
            self.waiting.insert((entry.place(), id));
        }
    }

    /// The pod with the soonest first token, of those that are worth going to now.
    fn choose(&self, now: Duration, request: &Request, is_choosy: bool) -> Option<Choice<Address>> {
        let seconds_per_byte = self.seconds_per_byte.unwrap_or(ASSUMED_SECONDS_PER_BYTE);
        let unread = |pod: &Pod| request.bytes.saturating_sub(pod.held.bytes_of(&request.prefix) as u32);
        let vacant = self.pods.iter().filter_map(|(&address, pod)| {
            let (vacancy, ahead, unread_bytes) =
                (pod.vacancy(now, self.rules.slots)?, pod.seconds_ahead(now), unread(pod));
            let first_token =
                ahead + f64::from(unread_bytes) * seconds_per_byte + f64::from(pod.in_flight) * SECONDS_PER_RUNNING;
            Some(Choice { address, vacancy, unread_bytes, ahead, first_token })
        });
        // A pod that holds the prefix is worth as long a wait as that saves, within half the target.
        let most_unread = LazyCell::new(|| self.pods.values().map(unread).max().unwrap_or(0));
        let saved = |choice: &Choice<Address>| f64::from(*most_unread - choice.unread_bytes) * seconds_per_byte;
        let target = self.rules.target.as_secs_f64();
        vacant
            .filter(|choice| {
                !is_choosy || choice.ahead <= target * MOST_AHEAD || choice.ahead <= saved(choice).min(target / 2.0)
            })
            .min_by(|one, other| one.vacancy.cmp(&other.vacancy).then(one.first_token.total_cmp(&other.first_token)))
    }
}
