//! The policy, against simulated replicas and against reports that no replica would send.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_protocol::evidence::Evidence;
use weir_protocol::report::Totals;
use weir_scaler::simulate::{self, Arrival, Contender, Engine, Outcome, Setting};
use weir_scaler::{Autoscaler, Costs, Decision, Learned, Limit, Observation, Policy, Target};

const POLICY: Policy = Policy {
    min_replicas: 1,
    max_replicas: 32,
    target: Target::DEFAULT,
    scale_down_delay: Some(Duration::from_secs(30)),
    idle_timeout: Duration::from_secs(300),
    headroom: None,
};
const FROM_ONE: Setting = Setting { first_replicas: Some(1), max_replicas: 32, ..Setting::DEFAULT };

/// Each phase is its seconds and its work in replicas. Requests vary in size, and come evenly or at random.
fn trace(phases: &[(f64, f64)], at_random: bool) -> Vec<Arrival> {
    let (mut dice, mut trace, mut end) = (fastrand::Rng::with_seed(1), Vec::new(), 0.0);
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
    simulate::run(&trace(phases, false), setting, Contender::Weir { headroom: None })
}

#[test]
fn the_rates_are_learned_from_replicas_that_are_never_full_or_never_stream() {
    for (streamed, replicas) in [(true, 4), (true, 10), (false, 4)] {
        let setting = Setting { streamed, min_replicas: replicas, max_replicas: replicas, ..Setting::DEFAULT };
        let outcome = simulate::run(&trace(&[(1200.0, 2.0)], true), &setting, Contender::Weir { headroom: None });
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
    let mut counts = simulate::run(&trace(&[(2700.0, 3.5)], true), &FROM_ONE, Contender::Weir { headroom: None })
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
    let place = trace.partition_point(|arrival| arrival.seconds < 900.0);
    trace.splice(place..place, batch);
    let counts = simulate::run(&trace, &FROM_ONE, Contender::Weir { headroom: None }).counts;
    assert!(counts[935] * 2 < *counts.iter().max().unwrap(), "{:?}", &counts[899..990]);
}

#[test]
fn long_unstreamed_answers_keep_their_replicas_and_their_end_is_no_burst() {
    let mut trace = trace(&[(600.0, 3.5), (400.0, 0.01)], false);
    let long = [Arrival { seconds: 600.0, prompt_tokens: 100, output_tokens: 4000 }; 120];
    let place = trace.partition_point(|arrival| arrival.seconds < 600.0);
    trace.splice(place..place, long);
    let counts =
        simulate::run(&trace, &Setting { streamed: false, ..Setting::DEFAULT }, Contender::Weir { headroom: None })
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
    let (rest, one) = ((3600.0, 0.0), (1.0, 0.1));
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
        simulate::run(&trace, &Setting { target, ..Setting::DEFAULT }, Contender::Weir { headroom: None })
    });
    let seen = [&lax, &strict].map(|outcome| (outcome.mean_replicas, outcome.attainment));
    assert!(
        lax.attainment >= 0.8 && strict.attainment >= 0.99 && lax.mean_replicas < strict.mean_replicas * 0.9,
        "{seen:?}"
    );
}

/// One decision a second, on the same figures.
struct Script {
    autoscaler: Autoscaler,
    policy: Policy,
    second: u64,
    count: u32,
}

impl Script {
    fn new(count: u32) -> Self {
        Self { autoscaler: Autoscaler::default(), policy: POLICY, second: 0, count }
    }

    fn run(&mut self, seconds: u64, figures: Observation) -> Decision {
        let decisions = (0..seconds).map(|_| {
            self.second += 1;
            let observation = Observation { at: Duration::from_secs(self.second), slots_per_replica: 4, ..figures };
            let decision = self.autoscaler.decide(&observation, &self.policy, self.count);
            self.count = decision.replicas;
            decision
        });
        decisions.fold(None, |_, decision| Some(decision)).unwrap()
    }
}

fn idle(serving: u32) -> Observation {
    Observation { serving, complete: true, ..Observation::default() }
}

#[test]
fn missing_data_is_not_zero_load() {
    let mut script = Script::new(5);
    script.policy.min_replicas = 0;
    let blind = script.run(900, Observation { complete: false, ..idle(5) });
    assert_eq!((blind.replicas, blind.limit), (5, Some(Limit::StaleData)));
    assert_eq!([30, 1].map(|seconds| script.run(seconds, idle(5)).replicas), [5, 1]);
}

#[test]
fn a_busy_service_keeps_its_replicas_when_its_reports_come_back() {
    let costs = Some(Costs { seconds_per_output_token: 0.01, output_tokens: 100.0, ..Costs::default() });
    let mut script =
        Script { autoscaler: Autoscaler::restore(Learned { costs, ..Learned::default() }), ..Script::new(8) };
    let flow = Totals { generated_tokens: 750, slot_micros: 16_000_000, ..Totals::default() };
    let busy = Observation { running: 16, flow, ..idle(8) };
    let phases = [(600, busy), (120, Observation { complete: false, ..idle(8) }), (35, busy), (35, busy)];
    assert_eq!(phases.map(|(seconds, figures)| script.run(seconds, figures).replicas), [8; 4]);
}

#[test]
fn a_replica_that_loads_for_twenty_minutes_is_not_taken_for_idle_and_an_unchecked_key_wakes_only_one() {
    let mut script = Script::new(0);
    script.policy.min_replicas = 0;
    assert_eq!(script.run(9, idle(0)).replicas, 0);
    assert_eq!(script.run(9, Observation { knocking: true, ..idle(0) }).replicas, 1);
    assert_eq!(
        [(1200, 0), (299, 1), (1, 1)].map(|(seconds, serving)| script.run(seconds, idle(serving)).replicas),
        [1, 1, 0]
    );
}

#[test]
fn a_rise_that_another_made_is_held_too() {
    let mut script = Script::new(1);
    script.run(100, idle(1));
    script.count = 6;
    assert_eq!([30, 2].map(|seconds| script.run(seconds, idle(6)).replicas), [6, 1]);
}

#[test]
fn before_anything_is_measured_a_standing_queue_gets_a_slot_each_and_a_passing_one_nothing() {
    let mut script = Script::new(1);
    let decisions =
        [0, 0, 12, 0, 12, 12, 12].map(|queued| script.run(1, Observation { running: 4, queued, ..idle(1) }));
    assert_eq!(decisions.each_ref().map(|decision| decision.replicas), [1, 1, 1, 1, 1, 1, 4]);
    assert!(decisions[6].why.as_ref().unwrap().starts_with("16 requests need a slot, a replica has 4"));
}

#[test]
fn a_request_that_is_in_two_reports_for_a_moment_gets_one_replica() {
    let mut script = Script::new(1);
    script.run(4, Observation { queued: 1, ..idle(0) });
    let mut autoscaler = script.autoscaler;
    let both = Observation { at: Duration::from_secs(5), slots_per_replica: 1, running: 1, queued: 1, ..idle(1) };
    assert_eq!(autoscaler.decide(&both, &POLICY, 1).replicas, 1);
}

#[test]
fn one_refusal_is_one_request_however_the_rounds_fall() {
    let mut autoscaler = Autoscaler::default();
    let counts = (0..12).map(|round| {
        let (arrived, refused) = (u64::from(round == 0), u64::from(round == 9));
        let (at, flow) = (Duration::from_millis(450 * round), Totals { arrived, refused, ..Totals::default() });
        let observation = Observation { at, slots_per_replica: 1, queued: (round < 9).into(), flow, ..idle(0) };
        autoscaler.decide(&observation, &POLICY, 1).replicas
    });
    assert_eq!(counts.max(), Some(1));
}

#[test]
fn the_same_queue_needs_fewer_replicas_of_a_faster_model_and_says_why() {
    let decide = |seconds_per_output_token, max_replicas| {
        let costs = Some(Costs { seconds_per_output_token, output_tokens: 100.0, ..Costs::default() });
        let autoscaler = Autoscaler::restore(Learned { costs, ..Learned::default() });
        let flow = Totals { generated_tokens: (1.0 / seconds_per_output_token) as u64, ..Totals::default() };
        let mut script = Script { autoscaler, policy: Policy { max_replicas, ..POLICY }, ..Script::new(1) };
        script.run(1, Observation { running: 4, queued: 300, flow, ..idle(1) })
    };
    let (slow, fast) = (decide(0.02, 32), decide(0.005, 32));
    assert_eq!((slow.replicas, fast.replicas, decide(0.02, 8).limit), (9, 2, Some(Limit::Maximum)));
    assert!(
        slow.why.unwrap().ends_with("of 50 for each full replica; 0.0 refusals/s), plus 9.0 to clear a queue of 300.")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_reports_give_a_count_within_the_bounds_a_reason_for_each_change_and_finite_figures(
        restored in prop::array::uniform8(prop::num::f64::ANY),
        reports in prop::collection::vec((any::<[u32; 4]>(), any::<[u64; 12]>(), prop::array::uniform12(prop_oneof![9 => 0.0..1e9, 1 => prop::num::f64::ANY]), 0..64_u32, any::<bool>()), 1..40),
    ) {
        let [mean_work, burstiness, headroom_trim, seconds_per_prompt_byte, seconds_per_output_token, prompt_bytes, prompt_tokens, output_tokens] = restored;
        let costs = Some(Costs { seconds_per_prompt_byte, seconds_per_output_token, prompt_bytes, prompt_tokens, output_tokens });
        let mut autoscaler = Autoscaler::restore(Learned { costs, cold_start: None, mean_work, burstiness, headroom_trim });
        let (policy, mut at, mut count) = (Policy { min_replicas: 2, scale_down_delay: None, ..POLICY }, Duration::ZERO, 1);
        for (gauges, counters, sums, shift, complete) in reports {
            let [serving, running, queued, slots_per_replica] = gauges.map(|figure| figure >> (shift / 2));
            let [micros, startup, arrived, arrived_bytes, refused, generated_tokens, slot_micros, first_tokens, measured, measured_bytes, measured_prompt_tokens, measured_output_tokens] = counters.map(|figure| figure >> shift);
            let evidence = Evidence(std::array::from_fn(|row| std::array::from_fn(|column| sums[row * 4 + column])));
            let flow = Totals { arrived, arrived_bytes, refused, generated_tokens, slot_micros, first_tokens, measured, measured_bytes, measured_prompt_tokens, measured_output_tokens, evidence, ..Totals::default() };
            at += Duration::from_micros(micros % 3_000_000);
            let startup = Some(Duration::from_secs(startup));
            let observation = Observation { at, serving, slots_per_replica, running, queued, flow, complete, knocking: false, startup };
            let decision = autoscaler.decide(&observation, &policy, count);
            prop_assert!((2..=32).contains(&decision.replicas));
            prop_assert_eq!(decision.why.is_some(), std::mem::replace(&mut count, decision.replicas) != decision.replicas);
            let shown = format!("{:?} {:?} {:?}", decision.why, autoscaler.learned(), autoscaler.attainment());
            prop_assert!(!shown.contains("NaN") && !shown.contains("inf"), "{}", shown);
        }
    }
}
