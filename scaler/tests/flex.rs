//! Flex requests at a gateway.

use std::time::Duration;

use weir_protocol::offer::Refusal;
use weir_scaler::route::{Dispatcher, Request, RequestId, Rules};

const NOW: Duration = Duration::ZERO;

fn dispatcher(slots: u32, pods: &str) -> Dispatcher<char> {
    let mut dispatcher = Dispatcher::new(Rules { max_queue: 99, target: Duration::from_secs(2) });
    dispatcher.set_pods(pods.chars().map(|pod| (pod, slots)));
    dispatcher
}

fn arrive(dispatcher: &mut Dispatcher<char>, is_flex: bool) -> RequestId {
    dispatcher.arrive(NOW, Request { is_flex, ..Request::default() })
}

fn offers(dispatcher: &mut Dispatcher<char>, now: Duration) -> Vec<(RequestId, char)> {
    std::iter::from_fn(|| dispatcher.next(now)).map(|offer| (offer.request, offer.pod)).collect()
}

#[test]
fn a_backlog_leaves_an_eighth_of_the_slots_free_and_keeps_no_other_request_waiting() {
    let mut dispatcher = dispatcher(8, "a");
    (0..20).for_each(|_| _ = arrive(&mut dispatcher, true));
    assert_eq!((offers(&mut dispatcher, NOW).len(), dispatcher.queued(), dispatcher.queued_flex()), (7, 0, 13));
    (0..9).for_each(|_| _ = arrive(&mut dispatcher, false));
    assert_eq!(offers(&mut dispatcher, NOW), (21..=28).map(|id| (id, 'a')).collect::<Vec<_>>());
}

#[test]
fn an_ordinary_request_takes_a_free_slot_before_it_undoes_flex_work() {
    let mut dispatcher = dispatcher(1, "ab");
    arrive(&mut dispatcher, true);
    assert_eq!(offers(&mut dispatcher, NOW), [(1, 'a')]);
    (0..2).for_each(|_| _ = arrive(&mut dispatcher, false));
    assert_eq!(offers(&mut dispatcher, NOW), [(2, 'b'), (3, 'a')]);
}

#[test]
fn one_that_has_made_way_keeps_its_place_and_is_never_late() {
    let mut dispatcher = dispatcher(1, "a");
    let [first, second] = [(); 2].map(|()| arrive(&mut dispatcher, true));
    offers(&mut dispatcher, NOW);
    let ordinary = arrive(&mut dispatcher, false);
    offers(&mut dispatcher, NOW);
    dispatcher.refused(NOW, first, Refusal::Full);
    let later = Duration::from_secs(600);
    assert_eq!(offers(&mut dispatcher, later), []);
    dispatcher.leave(later, ordinary);
    assert_eq!(offers(&mut dispatcher, later), [(first, 'a')]);
    assert!(!dispatcher.leave(later, second));
}

#[test]
fn one_that_loses_a_third_run_goes_to_the_back() {
    let mut dispatcher = dispatcher(1, "a");
    (0..2).for_each(|_| _ = arrive(&mut dispatcher, true));
    let tried = [0, 2, 4, 6].map(|second| {
        let (id, _) = offers(&mut dispatcher, Duration::from_secs(second))[0];
        dispatcher.refused(Duration::from_secs(second + 1), id, Refusal::Full);
        id
    });
    assert_eq!(tried, [1, 1, 1, 2]);
}

#[test]
fn its_try_of_a_pod_that_was_unavailable_keeps_no_other_request_from_that_pod() {
    let mut dispatcher = dispatcher(8, "a");
    let flex = arrive(&mut dispatcher, true);
    offers(&mut dispatcher, NOW);
    dispatcher.refused(NOW, flex, Refusal::Unavailable);
    let later = Duration::from_secs(1);
    assert_eq!(offers(&mut dispatcher, later), [(flex, 'a')]);
    let ordinary = arrive(&mut dispatcher, false);
    assert_eq!(offers(&mut dispatcher, later), [(ordinary, 'a')]);
}
