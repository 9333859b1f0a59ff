//! What the dispatcher does when pods fail requests, in a simulated service.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_scaler::route::{AfterFailure, Dispatcher, Ending, Fault, Request, RequestId, Rules};

const ANSWER_MILLIS: u64 = 2000;
/// A client leaves a pod that has given it nothing for this long.
const CLIENT_PATIENCE_MILLIS: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
enum Behaviour {
    Serves,
    FailsAfter(u64),
    Cuts,
    Hangs,
}
use Behaviour::*;

#[derive(Default)]
struct Results {
    served: u32,
    failed: u32,
    offers: u32,
    longest_wait_millis: u32,
}

/// Four pods of four slots get a request every `gap` milliseconds for ten minutes. `behave` is given the pod, the
/// request and the time.
fn simulate(gap: u64, behave: impl Fn(u8, RequestId, u64) -> Behaviour) -> Results {
    let mut dispatcher = Dispatcher::new(Rules { max_queue: 9999, target: Duration::from_secs(2) });
    dispatcher.set_pods((0..4_u8).map(|pod| (pod, 4)));
    let mut results = Results::default();
    let mut ends = BTreeMap::<(u64, RequestId), Behaviour>::new();
    for millis in (0..600_000).step_by(10) {
        let now = Duration::from_millis(millis);
        if millis.is_multiple_of(gap) {
            dispatcher.arrive(now, Request { streamed: true, ..Request::default() });
        }
        while let Some(end) = ends.first_entry().filter(|end| end.key().0 <= millis) {
            let ((_, id), behaviour) = end.remove_entry();
            match behaviour {
                Serves => dispatcher.ended(now, id, Ending::Served),
                Cuts => dispatcher.ended(now, id, Ending::Cut),
                Hangs => dispatcher.ended(now, id, Ending::Abandoned),
                FailsAfter(_) if dispatcher.failed(now, id, Fault::Error) == AfterFailure::Retry => continue,
                FailsAfter(_) => {}
            }
            dispatcher.leave(now, id);
            results.served += u32::from(behaviour == Serves);
            results.failed += u32::from(behaviour != Serves);
        }
        while let Some(offer) = dispatcher.next(now) {
            results.offers += 1;
            let behaviour = behave(offer.pod, offer.request, millis);
            let takes = match behaviour {
                Serves | Cuts => {
                    dispatcher.first_token(now, offer.request);
                    results.longest_wait_millis = results.longest_wait_millis.max(offer.terms.waited_millis);
                    ANSWER_MILLIS
                }
                FailsAfter(millis) => millis,
                Hangs => CLIENT_PATIENCE_MILLIS,
            };
            ends.insert((millis + takes, offer.request), behaviour);
        }
    }
    results
}

#[test]
fn a_pod_that_fails_before_the_first_token_costs_no_request_even_when_the_others_are_full() {
    for (fault, gap) in [(FailsAfter(0), 200), (FailsAfter(3000), 200), (FailsAfter(0), 100)] {
        for bad in [0, 3] {
            let results = simulate(gap, |pod, _, _| if pod == bad { fault } else { Serves });
            assert_eq!(results.failed, 0);
            assert!(results.served > 2900 && results.offers < results.served + 120, "{} offers", results.offers);
        }
    }
}

#[test]
fn a_pod_that_hangs_or_cuts_streams_costs_only_its_probes() {
    for fault in [Hangs, Cuts] {
        let results = simulate(200, |pod, _, _| if pod == 0 { fault } else { Serves });
        // A probe every 8 s is 75.
        assert!((1..90).contains(&results.failed), "{} failed", results.failed);
    }
}

#[test]
fn a_pod_that_recovers_is_used_again() {
    // The other three alone could serve 3,600.
    let results = simulate(100, |pod, _, millis| if pod == 0 && millis < 60_000 { FailsAfter(0) } else { Serves });
    assert!(results.served > 4600, "{} served", results.served);
}

#[test]
fn a_client_whose_requests_fail_everywhere_delays_nobody() {
    let results = simulate(20, |_, request, _| if request.is_multiple_of(10) { Serves } else { FailsAfter(0) });
    assert!(results.served >= 2985 && results.longest_wait_millis < 100, "{} ms", results.longest_wait_millis);
}

#[test]
fn retries_stay_within_their_budget_when_every_pod_fails() {
    let results = simulate(10, |_, _, _| FailsAfter(0));
    let retries = results.offers - results.failed;
    assert!(results.failed > 59_990 && (17_000..=18_110).contains(&retries), "{retries} retries");
}

#[test]
fn the_only_pod_gets_a_request_again_after_a_death_but_not_after_an_error_and_never_a_third_time() {
    let at = Duration::from_millis;
    let mut dispatcher = Dispatcher::new(Rules { max_queue: 9, target: at(60_000) });
    dispatcher.set_pods([('a', 4)]);
    let [erred, died, other] = [0; 3].map(|_| dispatcher.arrive(at(0), Request::default()));
    let next = |dispatcher: &mut Dispatcher<char>, millis| dispatcher.next(at(millis)).map(|offer| offer.request);
    assert_eq!([next(&mut dispatcher, 0), next(&mut dispatcher, 0)], [Some(erred), Some(died)]);
    assert_eq!(dispatcher.failed(at(0), erred, Fault::Error), AfterFailure::GiveUp);
    assert_eq!(dispatcher.failed(at(0), died, Fault::Death), AfterFailure::Retry);
    assert_eq!([0, 999, 1000].map(|millis| next(&mut dispatcher, millis)), [Some(other), None, Some(died)]);
    assert_eq!(dispatcher.failed(at(1000), died, Fault::Death), AfterFailure::TriedTwice);
}
