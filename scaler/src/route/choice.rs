//! The choice of a pod for one request.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::accrual::Trust;
use super::entry::Entry;
use super::pod::{Pod, Vacancy};
use super::split::Side;

/// A pod gets its next request once the prefill ahead is down to this share of the target.
const MOST_AHEAD: f64 = 0.05;
/// Each running request slows a pod's steps, which settles a choice between pods with no prefill ahead.
const SECONDS_PER_RUNNING: f64 = 0.002;
/// A retry stays away from the pod that failed it for this long. If that is the only pod, it waits only until the
/// sidecar will have noticed a dead engine.
const AVOID_AMONG_OTHERS: Duration = Duration::from_secs(30);
const AVOID_ONLY_POD: Duration = Duration::from_secs(1);
/// A pod that lacks a request's adapter may be loading it, and is asked again after this.
pub const ADAPTER_RECHECK: Duration = Duration::from_millis(500);

/// What a choice rests on.
#[derive(Clone, Copy)]
pub struct Choice<'a, Address> {
    pub now: Duration,
    pub pods: &'a BTreeMap<Address, Pod>,
    pub entry: &'a Entry<Address>,
    pub target: Duration,
    pub seconds_per_byte: f64,
    pub avoids_busy_pods: bool,
    /// False for a retry, which has no try to lose, and for a request that overtakes one.
    pub may_take_risks: bool,
    /// It is its caller's only request, and other callers have some.
    pub is_quiet: bool,
    /// If only one side of a rollout may have it.
    pub side: Option<Side>,
}

/// A pod that could take a request, and what the request could expect there.
pub struct Candidate<Address> {
    pub address: Address,
    pub vacancy: Vacancy,
    /// The part of the request's prompt that the pod has not cached.
    pub uncached_bytes: u32,
    pub seconds_ahead: f64,
    trust: Trust,
    first_token_seconds: f64,
}

impl<Address: Copy + Ord> Choice<'_, Address> {
    /// The pod with the soonest first token, of the most trusted that are worth going to now.
    pub fn best(&self) -> Option<Candidate<Address>> {
        let least_trust = LazyCell::new(|| self.least_trust());
        let most_uncached = LazyCell::new(|| self.pods.values().map(|pod| self.uncached_bytes(pod)).max().unwrap_or(0));
        let target = self.target.as_secs_f64();
        let is_worth_going = |candidate: &Candidate<Address>| {
            let must_hold_its_place = self.is_quiet && candidate.vacancy == Vacancy::Contested;
            if must_hold_its_place || !self.avoids_busy_pods || candidate.seconds_ahead <= target * MOST_AHEAD {
                return true;
            }
            // A pod that has cached the prefix is worth as long a wait as that saves, within half the target.
            let saved_seconds = f64::from(*most_uncached - candidate.uncached_bytes) * self.seconds_per_byte;
            candidate.seconds_ahead <= saved_seconds.min(target / 2.0)
        };
        self.allowed_pods()
            .filter_map(|(&address, pod)| self.candidate(address, pod))
            .filter(|candidate| candidate.trust == Trust::Sound || candidate.trust <= *least_trust)
            .filter(is_worth_going)
            .min_by(|one, other| {
                let by_kind = (one.trust, one.vacancy).cmp(&(other.trust, other.vacancy));
                by_kind.then(one.first_token_seconds.total_cmp(&other.first_token_seconds))
            })
    }

    /// The same, if that pod seems to have room, and is sound or due another try.
    pub fn best_at_once(&self) -> Option<Candidate<Address>> {
        self.best().filter(|candidate| candidate.trust == Trust::Sound && candidate.vacancy != Vacancy::Contested)
    }

    /// For a flex request: the emptiest pod that has room to spare, of the most trusted.
    pub fn best_for_flex(&self) -> Option<Candidate<Address>> {
        let trust = |pod: &Pod| if pod.accrual.is_probe_due(self.now) { Trust::Sound } else { pod.accrual.trust() };
        let least_trust = LazyCell::new(|| self.least_trust());
        let (&address, pod) = self
            .allowed_pods()
            .filter(|(_, pod)| pod.has_room_for_flex(self.now) && trust(pod) <= *least_trust)
            .min_by_key(|(_, pod)| (trust(pod), pod.taken()))?;
        Some(Candidate {
            address,
            vacancy: Vacancy::Likely,
            uncached_bytes: self.uncached_bytes(pod),
            seconds_ahead: 0.0,
            trust: trust(pod),
            first_token_seconds: 0.0,
        })
    }

    /// Whether some pod could take the request once it has room, and has not been failing.
    pub fn has_sound_pod(&self) -> bool {
        self.allowed_pods().any(|(_, pod)| pod.is_available() && pod.accrual.trust() == Trust::Sound)
    }

    fn allowed_pods(&self) -> impl Iterator<Item = (&Address, &Pod)> {
        let avoided = self.avoided_pod();
        let lacks_adapter = |address: Address| {
            self.entry.lacking.iter().any(|visit| visit.pod == address && self.now < visit.at + ADAPTER_RECHECK)
        };
        self.pods.iter().filter(move |&(&address, pod)| {
            Some(address) != avoided && self.side.is_none_or(|side| side == pod.side) && !lacks_adapter(address)
        })
    }

    fn candidate(&self, address: Address, pod: &Pod) -> Option<Candidate<Address>> {
        if self.entry.gives_way(self.now) && !pod.takes_late(self.now) {
            return None;
        }
        let vacancy = pod.vacancy(self.now, &self.entry.request, self.is_quiet)?;
        let seconds_ahead = pod.seconds_ahead(self.now);
        let uncached_bytes = self.uncached_bytes(pod);
        let first_token_seconds = seconds_ahead
            + f64::from(uncached_bytes) * self.seconds_per_byte
            + pod.flex_seconds_ahead(self.now)
            + f64::from(pod.taken()) * SECONDS_PER_RUNNING;
        let is_probe = self.may_take_risks && pod.accrual.is_probe_due(self.now);
        let trust = if is_probe { Trust::Sound } else { pod.accrual.trust() };
        Some(Candidate { address, vacancy, uncached_bytes, seconds_ahead, trust, first_token_seconds })
    }

    fn uncached_bytes(&self, pod: &Pod) -> u32 {
        let request = &self.entry.request;
        request.bytes.saturating_sub(pod.cache.bytes_of(&request.prefix) as u32)
    }

    fn avoided_pod(&self) -> Option<Address> {
        let failed = self.entry.failed?;
        let avoided_for = if has_other_pod(self.pods, failed.pod) { AVOID_AMONG_OTHERS } else { AVOID_ONLY_POD };
        (self.now < failed.at + avoided_for).then_some(failed.pod)
    }

    /// The worst that the request may be given. The best that there is will always do, so never all pods rest.
    fn least_trust(&self) -> Trust {
        let listed = self.allowed_pods().filter(|(_, pod)| pod.is_listed());
        let best = listed.map(|(_, pod)| pod.accrual.trust()).min().unwrap_or(Trust::Resting);
        if self.may_take_risks { best.max(Trust::Suspect) } else { best }
    }
}

pub fn has_other_pod<Address: Ord>(pods: &BTreeMap<Address, Pod>, than: Address) -> bool {
    pods.iter().any(|(address, pod)| pod.is_listed() && *address != than)
}
