use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use weir_protocol::offer::Terms;
use weir_relay::api::request::Sequences;

use super::*;
use crate::proxy::slots::capacity::{CacheUse, EngineLoad};
use crate::proxy::slots::unmetered::{Account, Tokens};

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn requests_run_then_wait_in_order_then_are_refused() {
    let mut ledger = Ledger::new(1, 2);
    let admissions = ["a", "b", "c", "d"].map(|name| ledger.arrive(at(0), Arrival::default(), || name));
    assert_eq!(admissions, [Admission::Running(1), Admission::Waiting(2), Admission::Waiting(3), Admission::QueueFull]);
    assert_eq!([1, 2, 3].map(|id| ledger.leave(at(1), id).pop()), [Some("b"), Some("c"), None]);
    assert_eq!([4, 5].map(|time| ledger.load(at(time)).refusing), [true, false]);
    assert_eq!([5, 6].map(|time| ledger.load(at(time)).peak_in_flight), [3, 0]);
}

#[test]
fn a_late_offer_leaves_the_last_slots_and_a_refused_one_its_chance() {
    let offer = |gives_way| Arrival { offer: Some(Terms { gives_way, ..Terms::default() }), ..Arrival::default() };
    let mut ledger = Ledger::new(32, 0);
    let mut starts = |gives_way| matches!(ledger.arrive(at(0), offer(gives_way), || ()), Admission::Running(_));
    assert_eq!([true, false].map(|gives_way| (0..40).filter(|_| starts(gives_way)).count()), [30, 2]);
    (1..=5).for_each(|id| drop(ledger.leave(at(0), id)));
    let starts =
        |millis| matches!(ledger.arrive(Duration::from_millis(millis), offer(true), || ()), Admission::Running(_));
    assert_eq!([100, 1000].map(starts), [false, true]);
}

#[test]
fn offers_wait_in_the_order_that_one_gateway_would_give_them() {
    let offer = |waited_millis, handicap_millis| Arrival {
        offer: Some(Terms { patient: true, waited_millis, handicap_millis, ..Terms::default() }),
        ..Arrival::default()
    };
    let mut ledger = Ledger::new(1, 9);
    for (name, arrival) in
        [("runs", offer(0, 0)), ("late", offer(9000, 60_000)), ("new", offer(0, 0)), ("old", offer(61_000, 60_000))]
    {
        ledger.arrive(at(100), arrival, || name);
    }
    assert_eq!([1, 4, 3].map(|id| ledger.leave(at(100), id).pop()), ["old", "new", "late"].map(Some));
}

#[test]
fn a_lower_queue_limit_refuses_newcomers_and_drops_nobody() {
    let mut ledger = Ledger::new(1, 2);
    for name in ["a", "b", "c"] {
        ledger.arrive(at(0), Arrival::default(), || name);
    }
    ledger.set_max_queue(0);
    assert_eq!(ledger.arrive(at(0), Arrival::default(), || "d"), Admission::QueueFull);
    assert_eq!([1, 2, 3].map(|id| ledger.leave(at(1), id).pop()), [Some("b"), Some("c"), None]);
}

#[test]
fn slot_time_and_tokens_are_split_by_whether_the_pod_was_full() {
    let mut ledger = Ledger::new(2, 0);
    ledger.arrive(at(1), Arrival::default(), || ());
    ledger.add_generated(at(2), 1, 10);
    ledger.arrive(at(3), Arrival::default(), || ());
    ledger.add_generated(at(4), 1, 7);
    ledger.leave(at(6), 1);
    ledger.add_generated(at(7), 2, 1);
    let expected = Totals {
        arrived: 2,
        answered: 1,
        generated_tokens: 18,
        slot_micros: 12_000_000,
        full_micros: 3_000_000,
        full_tokens: 7,
        ..Totals::default()
    };
    assert_eq!(Totals { delays: expected.delays, ..ledger.load(at(10)).totals }, expected);
}

#[test]
fn a_higher_priority_overtakes_only_those_that_came_shortly_before() {
    let mut ledger = Ledger::new(1, 9);
    let arrivals =
        [(0, Priority::Low), (0, Priority::Low), (1, Priority::Normal), (20, Priority::High), (61, Priority::High)];
    for (id, (time, priority)) in (1..).zip(arrivals) {
        ledger.arrive(at(time), Arrival { priority, ..Arrival::default() }, || id);
    }
    assert_eq!(
        std::iter::successors(Some(1), |&id| ledger.leave(at(99), id).pop()).collect::<Vec<_>>(),
        [1, 4, 3, 2, 5]
    );
}

#[test]
fn an_offer_is_refused_uncounted_unless_patient_and_then_keeps_its_seniority_past_a_full_queue() {
    let mut ledger = Ledger::new(1, 1);
    let mut arrive = |name, offer| ledger.arrive(at(9), Arrival { offer, ..Arrival::default() }, || name);
    let patient = Terms { patient: true, waited_millis: 500, ..Terms::default() };
    let admissions =
        [arrive("a", None), arrive("b", None), arrive("c", Some(Terms::default())), arrive("d", Some(patient))];
    assert_eq!(admissions[2..], [Admission::Refused(Refusal::Full), Admission::Waiting(3)]);
    let Totals { arrived, refused, .. } = ledger.load(at(10)).totals;
    assert_eq!((ledger.leave(at(10), 1).pop(), arrived, refused), (Some("d"), 2, 0));
}

#[test]
fn an_offer_that_underrates_the_prefill_ahead_is_told_of_it() {
    let mut ledger = Ledger::new(4, 0);
    ledger.arrive(at(0), Arrival { streamed: true, body_bytes: 20_000, ..Arrival::default() }, || ());
    let admissions = [500, 1500].map(|most| {
        let offer = Some(Terms { most_ahead_millis: Some(most), ..Terms::default() });
        ledger.arrive(at(1), Arrival { offer, ..Arrival::default() }, || ())
    });
    assert_eq!(admissions, [Admission::Refused(Refusal::Busy(1000)), Admission::Running(2)]);
}

#[test]
fn a_stall_empties_the_queue_and_does_not_lower_the_measured_capacity() {
    let mut ledger = Ledger::new(1, 9);
    ledger.arrive(at(0), Arrival::default(), || ());
    ledger.arrive(at(0), Arrival::default(), || ());
    ledger.add_generated(at(1), 1, 50);
    ledger.give_up_on_engine(at(61));
    assert_eq!((ledger.leave(at(61), 2).pop(), ledger.in_flight()), (None, 1));
    ledger.add_generated(at(90), 1, 1);
    ledger.add_generated(at(91), 1, 49);
    let Totals { full_tokens, full_micros, .. } = ledger.load(at(91)).totals;
    assert_eq!((full_tokens, full_micros), (100, 2_000_000));
}

#[test]
fn a_full_queue_sheds_the_newest_of_its_lowest_priority() {
    use Priority::*;
    let mut ledger = Ledger::new(1, 3);
    for (id, priority) in (1..).zip([Low, Low, Normal, Low, High]) {
        ledger.arrive(at(0), Arrival { priority, ..Arrival::default() }, || id);
    }
    assert_eq!(ledger.arrive(at(0), Arrival { priority: Low, ..Arrival::default() }, || 6), Admission::QueueFull);
    assert_eq!(ledger.load(at(0)).totals.refused, 2);
    assert_eq!(std::iter::successors(Some(1), |&id| ledger.leave(at(1), id).pop()).collect::<Vec<_>>(), [1, 5, 3, 2]);
}

#[test]
fn a_rejected_request_is_never_demand_and_only_a_failure_that_no_gateway_mends_counts_for_the_service() {
    for (error, offer, expected) in [
        (ErrorKind::Invalid, None, [0, 0, 0]),
        (ErrorKind::Failed, None, [900, 1, 1]),
        (ErrorKind::Failed, Some(Terms::default()), [0, 1, 0]),
        (ErrorKind::Full, Some(Terms::default()), [0, 1, 0]),
        (ErrorKind::Full, Some(Terms { patient: true, ..Terms::default() }), [0, 0, 0]),
    ] {
        let mut ledger = Ledger::new(1, 0);
        ledger.arrive(at(0), Arrival { body_bytes: 900, offer, ..Arrival::default() }, || ());
        assert_eq!(ledger.load(at(0)).totals.arrived_bytes, 0);
        ledger.count_error(at(0), 1, error, false);
        ledger.leave(at(0), 1);
        let totals = ledger.load(at(1)).totals;
        assert_eq!([totals.arrived_bytes, totals.engine_failures, totals.failed], expected, "{error:?}");
        assert_eq!(totals.delays, Default::default());
    }
}

#[test]
fn an_engine_that_stays_full_while_it_runs_nothing_is_silent_until_it_works_or_is_left_alone() {
    let after_refusals = |runs_another: bool| {
        let mut ledger = Ledger::new(2, 0);
        for _ in 0..=u8::from(runs_another) {
            ledger.arrive(at(0), Arrival::default(), || ());
        }
        for millis in [0, 4000] {
            ledger.note_engine_full(Duration::from_millis(millis), 1);
        }
        ledger
    };
    let silent_at = |ledger: &Ledger<()>| [4, 5, 9].map(|second| ledger.load(Duration::from_secs(second)).silent);
    let mut idle = after_refusals(false);
    assert_eq!((silent_at(&idle), silent_at(&after_refusals(true))), ([false, true, false], [false; 3]));
    idle.note_progress(Duration::from_secs(4));
    assert_eq!(silent_at(&idle), [false; 3]);
}

#[test]
fn an_overcount_is_taken_from_the_next_tokens() {
    let mut ledger = Ledger::<()>::new(1, 0);
    ledger.add_generated(at(0), 1, 5);
    ledger.take_back_generated(2);
    ledger.add_generated(at(0), 2, 1);
    ledger.add_generated(at(0), 2, 3);
    assert_eq!(ledger.load(at(0)).totals.generated_tokens, 7);
}

#[test]
fn each_sequence_takes_a_slot_and_one_free_slot_starts_a_wide_request() {
    let mut ledger = Ledger::new(4, 9);
    for (id, answers_each) in (1..).zip([1, 16, 1, 2]) {
        ledger.arrive(
            at(0),
            Arrival { sequences: Sequences { prompts: 1, answers_each }, ..Arrival::default() },
            || id,
        );
    }
    // One sequence of the second request waits inside the engine, and the last two requests wait here.
    assert_eq!((ledger.load(at(0)).running, ledger.load(at(0)).queued), (4, 3));
    assert_eq!((ledger.leave(at(1), 1), ledger.load(at(1)).running), (vec![], 4));
    assert_eq!((ledger.leave(at(2), 2), ledger.load(at(2)).running), (vec![3, 4], 3));
}

/// A ledger of eight slots that has been sent five prompts of 400 tokens, when the cache of 1,000 was empty.
fn with_small_cache() -> Ledger<u64> {
    let mut ledger = Ledger::new(8, 9);
    ledger.observe_engine(at(0), cache_of(0, 0, 0.0));
    for id in 1..=5 {
        ledger.arrive(at(0), Arrival { body_bytes: 1600, ..Arrival::default() }, || id);
    }
    ledger
}

fn cache_of(running: u32, waiting: u32, used: f64) -> EngineLoad {
    EngineLoad { running: Some(running), waiting, cache: Some(CacheUse { size: 1000.0, used }) }
}

#[test]
fn requests_that_the_cache_cannot_hold_wait_here_and_the_slots_are_what_it_holds() {
    let mut ledger = with_small_cache();
    assert_eq!(ledger.observe_engine(at(1), cache_of(2, 0, 800.0)), [0; 0]);
    let load = ledger.load(at(1));
    assert_eq!((load.running, load.queued, load.usable_slots, load.lacks_room), (2, 3, 2, true));
    assert_eq!(ledger.leave(at(2), 1), [3]);
    assert_eq!(ledger.observe_engine(at(10), cache_of(2, 0, 800.0)), [4], "one that starves goes to wait inside");
    assert_eq!(ledger.observe_engine(at(11), EngineLoad::default()), [5], "without metrics only slots count");
}

#[test]
fn prompts_that_share_a_prefix_are_not_kept_waiting_for_room_that_they_do_not_need() {
    let mut ledger = with_small_cache();
    let started = [(2, 410.0), (3, 420.0), (4, 430.0)]
        .map(|(running, used)| ledger.observe_engine(at(1), cache_of(running, 0, used)));
    assert_eq!(started, [[3], [4], [5]]);
    ledger.observe_engine(at(9), cache_of(5, 0, 440.0));
    assert_eq!((ledger.load(at(9)).usable_slots, ledger.load(at(9)).lacks_room), (8, false));
}

#[test]
fn a_lasting_wait_inside_the_engine_is_queue_and_no_prefill_and_nothing_more_is_sent() {
    let mut ledger = Ledger::new(8, 9);
    for id in 1..=3 {
        ledger.arrive(at(0), Arrival::default(), || id);
    }
    let queued = [1, 2].map(|second| {
        ledger.observe_engine(at(second), EngineLoad { running: Some(1), waiting: 2, cache: None });
        ledger.load(at(second)).queued
    });
    assert_eq!((queued, [1, 3].map(|id| ledger.wait_in_engine(id))), ([0, 2], [at(0), at(2)]));
    let offered = Arrival { offer: Some(Terms::default()), ..Arrival::default() };
    assert_eq!(ledger.arrive(at(2), offered, || 4), Admission::Refused(Refusal::Full));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_slot_is_lost_or_granted_twice(
        slots in 1..4_u32,
        steps in prop::collection::vec(any::<(Option<prop::sample::Index>, u8)>(), 0..200),
    ) {
        let mut ledger = Ledger::new(slots, 3);
        let (mut present, mut granted) = (Vec::new(), Vec::new());
        for (time, (step, dice)) in (0..).zip(steps) {
            match step {
                _ if dice > 250 => {
                    ledger.give_up_on_engine(at(time));
                    for id in present.extract_if(.., |id| !granted.contains(id)) {
                        prop_assert_eq!(ledger.leave(at(time), id).pop(), None);
                    }
                }
                Some(index) if !present.is_empty() => {
                    let id = present.swap_remove(index.index(present.len()));
                    granted.retain(|&other| other != id);
                    granted.extend(ledger.leave(at(time), id));
                }
                _ => {
                    let id = ledger.next_id;
                    let priority = [Priority::Low, Priority::Normal, Priority::High][usize::from(dice % 3)];
                    match ledger.arrive(at(time), Arrival { priority, ..Arrival::default() }, || id) {
                        Admission::Running(id) => {
                            present.push(id);
                            granted.push(id);
                        }
                        Admission::Waiting(id) => {
                            let was_full = present.len() == slots as usize + 3;
                            let shed = present.extract_if(.., |id| !ledger.tasks.contains_key(id)).count();
                            prop_assert_eq!(shed, usize::from(was_full));
                            present.push(id);
                        }
                        Admission::QueueFull | Admission::Refused(_) => prop_assert_eq!(present.len(), slots as usize + 3),
                    }
                }
            }
            prop_assert_eq!(granted.len(), present.len().min(slots as usize));
            prop_assert!(granted.iter().all(|id| present.contains(id)));
            prop_assert_eq!(ledger.running() as usize, granted.len());
        }
    }
}

#[test]
fn a_cancelled_prompt_with_several_answers_counts_once() {
    let mut ledger = Ledger::new(4, 0);
    ledger.expect_new_counters();
    let sequences = Sequences { prompts: 1, answers_each: 4 };
    ledger.arrive(at(0), Arrival { sequences, ..Arrival::default() }, || ());
    let account = Account { payer: None, caller: "a".into(), kind: "chat", answers_each: 4, has_made_way: false };
    ledger.count_tokens(at(1), 1, Tokens::default(), Some(account.clone()));
    ledger.leave(at(1), 1);
    let found = ledger.reconcile(at(2), Tokens { prompt: 124, generated: 8 }, false);
    assert_eq!(found, [(account, Tokens { prompt: 31, generated: 8 })]);
}

#[test]
fn flex_requests_never_wait_or_count_as_load_and_the_newest_makes_way() {
    let mut ledger = Ledger::new(2, 9);
    let flex = || Arrival { is_flex: true, ..Arrival::default() };
    let admissions = [(); 3].map(|()| ledger.arrive(at(0), flex(), || ()));
    assert_eq!(admissions, [Admission::Running(1), Admission::Running(2), Admission::Refused(Refusal::Full)]);
    ledger.add_generated(at(1), 2, 10);
    let load = ledger.load(at(2));
    assert_eq!((load.flex, load.running, load.peak_in_flight, load.totals.arrived), (2, 0, 0, 0));
    assert_eq!((load.totals.without_flex().generated_tokens, load.totals.without_flex().slot_micros), (0, 0));

    assert_eq!(ledger.arrive(at(2), Arrival::default(), || ()), Admission::Running(3));
    assert_eq!([1, 2].map(|id| ledger.has_made_way(id)), [false, true]);
    // Its slot is not freed a second time.
    ledger.leave(at(3), 2);
    assert_eq!(ledger.arrive(at(3), flex(), || ()), Admission::Refused(Refusal::Full));
    assert_eq!((ledger.load(at(3)).flex, ledger.load(at(3)).running), (1, 1));
}
