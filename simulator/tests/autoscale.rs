//! The autoscaler against simulated replicas.

use std::time::Duration;

use weir_scaler::Target;
use weir_simulator::{Arrival, Contender, Engine, Outcome, Setting, Sharing, run_pool};

const FROM_ONE: Setting = Setting { first_replicas: Some(1), max_replicas: 32, ..Setting::DEFAULT };

/// Each phase is its seconds and its work in replicas. Requests vary in size, and come evenly or at random.
fn trace(phases: &[(f64, f64)], at_random: bool) -> Vec<Arrival> {
    let mut dice = fastrand::Rng::with_seed(1);
    let mut trace = Vec::new();
    let mut end = 0.0;
    let mean_work = Engine::DEFAULT.work(&Arrival { seconds: 0.0, prompt_tokens: 500, output_tokens: 100 });
    for &(length, work) in phases {
        let mut seconds = end;
        end += length;
        while seconds < end && work > 0.0 {
            trace.push(Arrival { seconds, prompt_tokens: dice.u32(100..=900), output_tokens: dice.u32(20..=180) });
            seconds += mean_work / work * if at_random { -(1.0 - dice.f64()).ln() } else { 1.0 };
        }
    }
    trace
}

fn run(setting: &Setting, phases: &[(f64, f64)]) -> Outcome {
    weir_simulator::run(&trace(phases, false), setting, Contender::Weir { headroom: None })
}

#[test]
fn the_rates_are_learned_from_replicas_that_are_never_full_or_never_stream() {
    for (streamed, replicas) in [(true, 4), (true, 10), (false, 4)] {
        let setting = Setting { streamed, min_replicas: replicas, max_replicas: replicas, ..Setting::DEFAULT };
        let outcome = weir_simulator::run(&trace(&[(1200.0, 2.0)], true), &setting, Contender::Weir { headroom: None });
        let costs = outcome.learned.unwrap().costs.unwrap();
        let ratios = [
            costs.prefill_tokens_per_second().unwrap() / 2500.0,
            costs.decode_tokens_per_second().unwrap() / (32.0 / 0.057),
        ];
        assert!(
            ratios.iter().all(|ratio| (0.75..1.25).contains(ratio)),
            "{ratios:?} on {replicas}, streamed: {streamed}"
        );
    }
}

#[test]
fn a_slow_start_causes_no_runaway() {
    let outcome = run(&Setting { cold_start: Duration::from_secs(180), ..FROM_ONE }, &[(3600.0, 3.5)]);
    // 3.5 for the load, and 7.5 to clear 450 replica-seconds of backlog in a minute.
    assert!((5..=12).contains(outcome.counts.iter().max().unwrap()), "{:?}", outcome.counts);
    assert!(outcome.counts[1200..].iter().all(|&count| count == 4), "{:?}", outcome.learned);
    assert_eq!(outcome.learned.unwrap().cold_start, Some(Duration::from_secs(180)));
}

#[test]
fn refused_requests_are_demand() {
    let counts = run(&Setting { max_queue: 1, ..FROM_ONE }, &[(300.0, 0.5), (50.0, 10.0)]).counts;
    assert!(
        counts[299] == 1 && counts[301] >= 8 && counts[301..].iter().all(|&count| count <= 12),
        "{:?}",
        &counts[299..]
    );
}

#[test]
fn a_tenfold_burst_raises_the_count_within_two_seconds() {
    let counts = run(&Setting::DEFAULT, &[(900.0, 1.5), (30.0, 15.0)]).counts;
    assert!(counts[899] == 2 && counts[901] > 2 && counts[906] >= 14, "{:?}", &counts[899..]);
}

#[test]
fn a_steady_load_settles_and_stays() {
    let mut counts = run(&FROM_ONE, &[(2700.0, 3.5)]).counts.split_off(900);
    counts.dedup();
    assert_eq!(counts, [4]);
    let mut counts = weir_simulator::run(&trace(&[(2700.0, 3.5)], true), &FROM_ONE, Contender::Weir { headroom: None })
        .counts
        .split_off(900);
    counts.dedup();
    assert!(counts.len() <= 2, "{counts:?}");
}

#[test]
fn a_step_in_the_load_is_not_taken_for_bursts_and_a_passing_batch_is_not_taken_for_a_step() {
    let stepped = run(&FROM_ONE, &[(900.0, 0.5), (2700.0, 3.5)]).counts;
    assert!(stepped[1500..].iter().all(|&count| count == 4), "{:?}", stepped.iter().rposition(|&count| count != 4));

    let mut trace = trace(&[(1200.0, 0.5)], false);
    let batch = [Arrival { seconds: 900.0, prompt_tokens: 30_000, output_tokens: 100 }; 20];
    let index = trace.partition_point(|arrival| arrival.seconds < 900.0);
    trace.splice(index..index, batch);
    let counts = weir_simulator::run(&trace, &FROM_ONE, Contender::Weir { headroom: None }).counts;
    assert!(counts[935] * 2 < *counts.iter().max().unwrap(), "{:?}", &counts[899..990]);
}

#[test]
fn long_unstreamed_answers_keep_their_replicas_and_their_end_is_no_burst() {
    let mut trace = trace(&[(600.0, 3.5), (400.0, 0.01)], false);
    let long = [Arrival { seconds: 600.0, prompt_tokens: 100, output_tokens: 4000 }; 120];
    let index = trace.partition_point(|arrival| arrival.seconds < 600.0);
    trace.splice(index..index, long);
    let counts = weir_simulator::run(
        &trace,
        &Setting { streamed: false, ..Setting::DEFAULT },
        Contender::Weir { headroom: None },
    )
    .counts;
    assert!(
        counts[600..750].iter().all(|&count| count >= 4) && counts[750..].iter().all(|&count| count <= 4),
        "{:?}",
        &counts[600..]
    );
}

#[test]
fn silence_takes_the_count_to_the_minimum_after_the_delay_and_not_before() {
    let setting = Setting { scale_down_delay: Some(Duration::from_secs(30)), ..Setting::DEFAULT };
    let counts = run(&setting, &[(600.0, 6.5), (100.0, 0.0), (1.0, 0.1)]).counts;
    // The last answers take some seconds more.
    assert!(counts[625] >= 7 && counts[645] == 1, "{:?}", &counts[600..]);
}

#[test]
fn after_each_idle_hour_one_request_wakes_one_replica_and_what_was_learned_is_kept() {
    let rest = (3600.0, 0.0);
    let one = (1.0, 0.1);
    let outcome = run(&Setting { min_replicas: 0, ..FROM_ONE }, &[(60.0, 0.5), rest, one, rest, one, rest, one]);
    let mut counts = outcome.counts.clone();
    counts.dedup();
    assert_eq!((&counts[..6], outcome.counts[355], outcome.counts[370]), (&[1, 0, 1, 0, 1, 0][..], 1, 0));
    assert!(outcome.first_token_seconds.iter().rev().take(3).all(|seconds| (60.0..63.0).contains(seconds)));
    assert!(outcome.learned.is_some_and(|learned| learned.costs.is_some() && learned.headroom_trim == 0.0));
}

#[test]
fn the_headroom_follows_the_attainment_target() {
    let trace = trace(&[(20_000.0, 3.7)], true);
    let [lax, strict] = [0.8, 0.99].map(|attainment| {
        let target = Target { first_token: Duration::from_millis(300), attainment };
        weir_simulator::run(&trace, &Setting { target, ..Setting::DEFAULT }, Contender::Weir { headroom: None })
    });
    let seen = [&lax, &strict].map(|outcome| (outcome.mean_replicas, outcome.attainment));
    assert!(
        lax.attainment >= 0.8 && strict.attainment >= 0.99 && lax.mean_replicas < strict.mean_replicas * 0.9,
        "{seen:?}"
    );
}

#[test]
fn a_rhythm_of_minutes_keeps_the_target_for_less_than_a_fixed_count() {
    let trace = trace(&[[(300.0, 4.5), (300.0, 0.6)]; 12].concat(), true);
    let [weir, fixed] = [Contender::Weir { headroom: None }, Contender::Static { replicas: 5 }]
        .map(|contender| weir_simulator::run(&trace, &Setting::DEFAULT, contender));
    let seen = [&weir, &fixed].map(|outcome| (outcome.mean_replicas, outcome.attainment));
    assert!(weir.attainment >= 0.95 && weir.mean_replicas < fixed.mean_replicas, "{seen:?}");
    // The last rise, at 6,600 s, is met by replicas that were asked for a cold start before it.
    assert!(weir.counts[6450] <= 2 && weir.counts[6540] >= 5, "{:?}", &weir.counts[6400..6700]);
}

#[test]
fn a_steady_load_near_a_whole_number_of_replicas_changes_the_count_at_most_twice_an_hour() {
    for work in [0.9, 1.8, 2.9, 5.8] {
        let trace = trace(&[(7800.0, work)], true);
        let outcome = weir_simulator::run(&trace, &Setting::DEFAULT, Contender::Weir { headroom: None });
        let changes = outcome.counts[600..7800].windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!(changes <= 4 && outcome.attainment >= 0.95, "{work}: {changes}, {}", outcome.attainment);
    }
}

#[test]
fn a_time_between_tokens_is_kept_with_more_replicas() {
    let trace = trace(&[(3600.0, 3.5)], true);
    let [free, paced] = [None, Some(Duration::from_millis(50))].map(|time_between_tokens| {
        let setting = Setting { time_between_tokens, ..Setting::DEFAULT };
        weir_simulator::run(&trace, &setting, Contender::Weir { headroom: None })
    });
    let seen = (free.mean_replicas, paced.mean_replicas, paced.token_attainment(), paced.attainment);
    assert!(paced.token_attainment() >= 0.95 && paced.attainment >= 0.95, "{seen:?}");
    assert!(paced.mean_replicas > free.mean_replicas + 1.0, "{seen:?}");
}

#[test]
fn flex_work_fills_the_replicas_and_adds_none() {
    let trace = trace(&[(1800.0, 2.2)], true);
    let [alone, filled] = [None, Some(Arrival { seconds: 0.0, prompt_tokens: 1000, output_tokens: 200 })].map(|flex| {
        weir_simulator::run(&trace, &Setting { flex, ..Setting::DEFAULT }, Contender::Weir { headroom: None })
    });
    let seen = [&alone, &filled].map(|outcome| (outcome.mean_replicas, outcome.busy(), outcome.attainment));
    assert!(filled.busy() > alone.busy() + 0.15 && filled.attainment >= 0.95, "{seen:?}");
    assert!(filled.mean_replicas <= alone.mean_replicas * 1.02, "{seen:?}");
}

#[test]
fn a_pool_hands_an_idle_services_gpus_to_its_neighbour_and_first_come_does_not() {
    let traces = [trace(&[(900.0, 4.5), (900.0, 0.3)], true), trace(&[(900.0, 0.3), (900.0, 4.5)], true)];
    let traces = traces.each_ref().map(Vec::as_slice);
    let setting = Setting { scale_down_delay: Some(Duration::from_mins(30)), ..Setting::DEFAULT };
    let [weir, first_come] = [Sharing::Weir, Sharing::FirstCome].map(|sharing| run_pool(&traces, &setting, 7, sharing));
    let late = [&weir, &first_come].map(|outcome| 1.0 - outcome.attainment());
    assert!(late[0] < late[1] / 2.0 && weir.peak_gpus == 7 && first_come.peak_gpus == 7, "{late:?}");
}
