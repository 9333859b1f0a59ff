//! How callers that wait share a service.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_protocol::offer::{Refusal, Sponsor, Used};
use weir_protocol::priority::Priority;
use weir_scaler::route::{Dispatcher, Prefix, Request, RequestId, Rules, Share};

fn share(caller: usize, weight: u32, priority: Priority) -> Share {
    Share::of(Some(&Sponsor { name: caller.to_string().into(), share: weight }), priority)
}

/// Pods that take a millisecond for each token of an answer.
struct Service {
    dispatcher: Dispatcher<u8>,
    now: u64,
    /// Each request's caller and the length of its answer.
    requests: BTreeMap<RequestId, (usize, u32)>,
    /// By when they end.
    running: BTreeSet<(u64, RequestId)>,
}

impl Service {
    fn new(pods: u8, slots: u32) -> Self {
        let mut dispatcher = Dispatcher::new(Rules { max_queue: 1000, target: Duration::from_secs(2) });
        dispatcher.set_pods((0..pods).map(|pod| (pod, slots)));
        Self { dispatcher, now: 0, requests: BTreeMap::new(), running: BTreeSet::new() }
    }

    fn time(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    fn arrive(&mut self, caller: usize, tokens: u32, request: Request) -> RequestId {
        let id = self.dispatcher.arrive(self.time(), request);
        self.requests.insert(id, (caller, tokens));
        id
    }

    /// Returns each request that starts, with its pod.
    fn fill(&mut self) -> Vec<(RequestId, u8)> {
        let mut started = Vec::new();
        while let Some(assignment) = self.dispatcher.next(self.time()) {
            self.dispatcher.first_token(self.time(), assignment.request);
            self.running.insert((self.now + u64::from(self.requests[&assignment.request].1), assignment.request));
            started.push((assignment.request, assignment.pod));
        }
        started
    }

    /// Returns the caller and the tokens of the next answer to end.
    fn finish(&mut self) -> (usize, u32) {
        let (end, id) = self.running.pop_first().unwrap();
        self.now = end;
        let (caller, generated) = self.requests.remove(&id).unwrap();
        self.dispatcher.settle(id, Used { generated, ..Used::default() });
        self.dispatcher.leave(self.time(), id);
        (caller, generated)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn floods_get_tokens_by_their_shares_with_no_slot_idle_and_a_quiet_caller_goes_next(
        slots in 1..9_u32,
        floods in prop::collection::vec((1..5_u32, 5..400_u32, any::<bool>()), 2..5),
    ) {
        let mut service = Service::new(1, slots);
        let flood = |service: &mut Service, caller: usize, turn: u32| {
            let (weight, length, says_so) = floods[caller];
            let tokens = length / 2 + length * (turn * 7 % 10) / 10;
            let share = share(caller, weight, Priority::High);
            service.arrive(caller, tokens, Request { share, most_output_tokens: says_so.then_some(tokens), ..Request::default() });
        };
        for turn in 0..20 * slots {
            (0..floods.len()).for_each(|caller| flood(&mut service, caller, turn));
        }
        service.fill();
        let mut served = vec![0.0; floods.len()];
        for turn in 0..20_000 {
            prop_assert_eq!(service.running.len(), slots as usize);
            let quiet = Request { share: share(100 + turn as usize, 1, Priority::Normal), ..Request::default() };
            let quiet = (turn % 500 == 9).then(|| service.arrive(usize::MAX, 1, quiet));
            let (caller, tokens) = service.finish();
            if let Some(served) = served.get_mut(caller) {
                *served += f64::from(tokens) / f64::from(floods[caller].0);
                flood(&mut service, caller, turn);
            }
            let started = service.fill();
            prop_assert!(quiet.is_none_or(|quiet| started[0].0 == quiet));
        }
        let mean = served.iter().sum::<f64>() / served.len() as f64;
        prop_assert!(served.iter().all(|served| (served / mean - 1.0).abs() < 0.05), "{served:?}");
    }
}

#[test]
fn a_high_request_costs_a_caller_a_quarter_and_buys_nothing_without_one() {
    for (high, expected) in [(share(0, 1, Priority::High), 80), (Share::of(None, Priority::High), 50)] {
        let mut service = Service::new(1, 1);
        for (caller, share) in [high, share(1, 1, Priority::Normal)].repeat(100).into_iter().enumerate() {
            service.arrive(caller % 2, 10, Request { share, most_output_tokens: Some(10), ..Request::default() });
        }
        let turns = (0..100).map(|_| (service.fill(), service.finish()).1.0);
        assert_eq!(turns.filter(|&caller| caller == 0).count(), expected);
    }
}

#[test]
fn a_caller_whose_offer_is_refused_keeps_its_turn() {
    let mut service = Service::new(1, 4);
    let request = |caller| Request { share: share(caller, 1, Priority::Normal), ..Request::default() };
    (0..9).for_each(|_| _ = service.arrive(0, 10, request(0)));
    service.fill();
    let quiet = service.arrive(1, 10, request(1));
    service.finish();
    for _ in 0..5 {
        assert_eq!(service.dispatcher.next(service.time()).unwrap().request, quiet);
        service.dispatcher.refused(service.time(), quiet, Refusal::Full);
        service.now += 300;
    }
}

#[test]
fn a_full_queue_sheds_from_whoever_has_the_most_waiting_for_its_share() {
    let mut service = Service::new(0, 0);
    for (caller, weight, count) in [(0, 1, 4), (1, 3, 7), (2, 1, 1)] {
        for _ in 0..count {
            service.arrive(caller, 1, Request { share: share(caller, weight, Priority::Low), ..Request::default() });
        }
    }
    let shed = [0; 4].map(|_| {
        let id = service.dispatcher.first_to_shed(false).unwrap();
        service.dispatcher.leave(Duration::ZERO, id);
        service.requests[&id].0
    });
    assert_eq!(shed, [0, 0, 1, 1]);
}

/// Each of 6 callers has 4 conversations, of which each sends its next turn when the last is answered.
fn prefix_hits(is_fair: bool, slots: u32) -> u32 {
    let mut service = Service::new(4, slots);
    let ask = |service: &mut Service, conversation: usize, turn: u32| {
        let prompt = format!("{conversation:04}{:04}", turn / 10).repeat(1024);
        let share = if is_fair { share(conversation / 4, 1, Priority::Normal) } else { Share::default() };
        let request = Request { share, bytes: 8192, prefix: Prefix::of([prompt.as_bytes()]), ..Request::default() };
        service.arrive(conversation, 50 + (conversation as u32 * 37 + turn * 53) % 200, request);
    };
    (0..24).for_each(|conversation| ask(&mut service, conversation, 0));
    let (mut turns, mut cached, mut hits) = ([0; 24], BTreeSet::new(), 0);
    for _ in 0..5000 {
        for (id, pod) in service.fill() {
            let conversation = service.requests[&id].0;
            hits += u32::from(!cached.insert((pod, conversation, turns[conversation] / 10)));
        }
        let (conversation, _) = service.finish();
        turns[conversation] += 1;
        ask(&mut service, conversation, turns[conversation]);
    }
    hits
}

#[test]
fn fair_turns_find_about_as_many_prefixes_cached_as_the_order_of_arrival_does() {
    for slots in [2, 5, 8] {
        let [plain, fair] = [false, true].map(|is_fair| prefix_hits(is_fair, slots));
        assert!(plain > 2500 && fair * 100 >= plain * 97, "{slots} slots: {fair} against {plain}");
    }
}

#[test]
fn offers_that_were_refused_do_not_put_a_flood_ahead_of_a_newcomer() {
    let mut service = Service::new(1, 4);
    let request = |caller| Request { share: share(caller, 1, Priority::Normal), ..Request::default() };
    let flood = [0; 4].map(|_| service.arrive(0, 10, request(0)));
    while service.dispatcher.next(service.time()).is_some() {}
    flood.iter().rev().take(3).for_each(|&id| service.dispatcher.refused(service.time(), id, Refusal::Full));
    let quiet = service.arrive(1, 10, request(1));
    assert_eq!(service.dispatcher.next(service.time()).unwrap().request, quiet);
}

#[test]
fn a_quiet_caller_goes_to_wait_at_a_pod_that_a_flood_has_filled() {
    let mut service = Service::new(1, 4);
    service.dispatcher.set_pace(1e-3);
    let request = |caller| Request { share: share(caller, 1, Priority::Normal), bytes: 10, ..Request::default() };
    (0..9).for_each(|_| _ = service.arrive(0, 10, request(0)));
    assert_eq!(service.fill().len(), 4);
    // However far ahead of the flood it gets at this gateway.
    for _ in 0..20 {
        let quiet = service.arrive(1, 10, request(1));
        let offer = service.dispatcher.next(service.time()).unwrap();
        assert!(offer.request == quiet && offer.terms.patient);
        service.dispatcher.first_token(service.time(), quiet);
        service.dispatcher.settle(quiet, Used { generated: 1000, ..Used::default() });
        service.dispatcher.leave(service.time(), quiet);
    }

    // A pod that refuses it at once is not asked without end.
    let quiet = service.arrive(1, 10, request(1));
    let mut offers = 0;
    while offers < 100 && service.dispatcher.next(service.time()).is_some() {
        service.dispatcher.refused(service.time(), quiet, Refusal::Full);
        offers += 1;
    }
    assert_eq!(offers, 16);
}
