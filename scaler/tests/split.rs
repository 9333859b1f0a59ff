//! The two sides of a rollout, and pods that lack an adapter. Pod `n` is new, and the others are old.

use std::time::Duration;

use weir_protocol::offer::Refusal;
use weir_protocol::queues::Blame;
use weir_scaler::route::{AfterFailure, Dispatcher, Ending, Fault, Lot, Request, RequestId, Rules, Split};

const NOW: Duration = Duration::ZERO;
const FOR_NEW: u16 = 0;
const FOR_OLD: u16 = u16::MAX;

fn dispatcher(split: Option<Split>, pods: &str, slots: u32) -> Dispatcher<char> {
    let mut dispatcher = Dispatcher::new(Rules { max_queue: 999, target: Duration::from_secs(2) });
    dispatcher.set_pods(pods.chars().map(|pod| (pod, slots)));
    dispatcher.set_split(split, |pod| pod == 'n');
    dispatcher
}

fn arrive(dispatcher: &mut Dispatcher<char>, drawn: u16) -> RequestId {
    dispatcher.arrive(NOW, Request { lot: Lot { conversation: Some(drawn), own: drawn }, ..Request::default() })
}

fn next(dispatcher: &mut Dispatcher<char>) -> Option<char> {
    dispatcher.next(NOW).map(|assignment| assignment.pod)
}

fn serve(dispatcher: &mut Dispatcher<char>, id: RequestId) {
    dispatcher.first_token(NOW, id);
    dispatcher.ended(NOW, id, Ending::Served);
    dispatcher.leave(NOW, id);
}

#[test]
fn a_canary_gets_its_percent_and_a_plain_trial_its_part_of_the_slots() {
    for (split, expected) in [(Split::Percent(10), 10), (Split::BySlots, 25), (Split::RolledBack, 0)] {
        let mut dispatcher = dispatcher(Some(split), "abcn", 4);
        let mut on_new = 0;
        for number in 0..100 {
            let id = arrive(&mut dispatcher, number * 655 + 300);
            on_new += u32::from(next(&mut dispatcher) == Some('n'));
            serve(&mut dispatcher, id);
        }
        assert_eq!(on_new, expected, "{split:?}");
    }
}

#[test]
fn a_full_side_of_a_canary_neither_spills_over_nor_holds_up_the_other() {
    for (split, expected) in [(Split::Percent(50), "an"), (Split::BySlots, "an"), (Split::RolledBack, "a")] {
        let mut dispatcher = dispatcher(Some(split), "an", 1);
        let ids = [FOR_OLD, FOR_OLD, FOR_OLD, FOR_NEW].map(|drawn| arrive(&mut dispatcher, drawn));
        let offers: Vec<_> = std::iter::from_fn(|| dispatcher.next(NOW)).collect();
        assert_eq!(offers.iter().map(|offer| offer.pod).collect::<String>(), expected);
        assert_eq!(offers.last().unwrap().request == ids[3], split == Split::Percent(50));
    }
}

#[test]
fn a_side_with_no_pod_gives_its_requests_to_the_other() {
    for (split, pods, drawn) in [(Split::Percent(50), "a", FOR_NEW), (Split::RolledBack, "n", FOR_OLD)] {
        let mut dispatcher = dispatcher(Some(split), pods, 1);
        arrive(&mut dispatcher, drawn);
        assert_eq!(next(&mut dispatcher), pods.chars().next());
    }
}

#[test]
fn the_old_side_answers_all_that_the_new_one_fails_and_the_new_one_is_blamed() {
    let mut dispatcher = dispatcher(Some(Split::Percent(99)), "an", 500);
    let ids: Vec<_> = (0..2000).map(|_| arrive(&mut dispatcher, FOR_NEW)).collect();
    let mut failures = 0;
    while let Some(offer) = dispatcher.next(NOW) {
        // Every other one, so that the pod never rests.
        if offer.pod == 'n' && offer.request % 2 == 0 {
            failures += 1;
            assert_eq!(dispatcher.failed(NOW, offer.request, Fault::Error), AfterFailure::Retry);
        } else {
            serve(&mut dispatcher, offer.request);
        }
    }
    assert_eq!((failures, dispatcher.queued()), (ids.len() as u64 / 2, 0));
    assert_eq!(dispatcher.blame(), Blame { new: failures, ..Blame::default() });
}

#[test]
fn what_the_new_side_fails_waits_for_an_old_pod_that_is_starting() {
    let mut dispatcher = dispatcher(Some(Split::BySlots), "n", 1);
    dispatcher.awaits_old_side = true;
    let id = arrive(&mut dispatcher, FOR_OLD);
    assert_eq!((next(&mut dispatcher), dispatcher.failed(NOW, id, Fault::Error)), (Some('n'), AfterFailure::Retry));
    assert!(dispatcher.next(Duration::from_secs(60)).is_none());
    dispatcher.set_pods([('a', 1), ('n', 1)]);
    assert_eq!(dispatcher.next(Duration::from_secs(60)).unwrap().pod, 'a');
}

#[test]
fn a_request_that_fails_everywhere_is_blamed_on_neither_side() {
    for drawn in [FOR_NEW, FOR_OLD] {
        let mut dispatcher = dispatcher(Some(Split::Percent(50)), "abn", 1);
        let id = arrive(&mut dispatcher, drawn);
        for after in [AfterFailure::Retry, AfterFailure::TriedTwice] {
            next(&mut dispatcher).unwrap();
            assert_eq!(dispatcher.failed(NOW, id, Fault::Error), after);
        }
        assert_eq!(dispatcher.blame(), Blame::default());
    }
}

#[test]
fn what_the_new_side_rejects_is_held_against_it_only_if_the_old_side_serves_it() {
    for is_mistake in [true, false] {
        let mut dispatcher = dispatcher(Some(Split::Percent(50)), "an", 1);
        let id = arrive(&mut dispatcher, FOR_NEW);
        assert_eq!(
            (next(&mut dispatcher), dispatcher.rejected(NOW, id), next(&mut dispatcher)),
            (Some('n'), true, Some('a'))
        );
        if is_mistake {
            assert!(!dispatcher.rejected(NOW, id));
        } else {
            serve(&mut dispatcher, id);
        }
        assert_eq!(dispatcher.blame(), Blame { rejected: (!is_mistake).into(), ..Blame::default() });
    }
}

#[test]
fn a_request_passes_over_the_pods_that_lack_its_adapter_and_holds_up_no_other() {
    let mut dispatcher = dispatcher(Some(Split::Percent(50)), "an", 1);
    let id = arrive(&mut dispatcher, FOR_NEW);
    for pod in ['n', 'a'] {
        assert_eq!(next(&mut dispatcher), Some(pod));
        dispatcher.refused(NOW, id, Refusal::LacksAdapter);
    }
    assert_eq!(next(&mut dispatcher), None);
    let other = arrive(&mut dispatcher, FOR_NEW);
    assert_eq!(dispatcher.next(NOW).unwrap().request, other);
    serve(&mut dispatcher, other);
    assert_eq!(dispatcher.next(Duration::from_secs(1)).unwrap().request, id);
}
