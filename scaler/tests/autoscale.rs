//! The autoscaler against scripted reports, including those that no replica would send.
#![allow(clippy::unwrap_used, reason = "a test's helper fails by panicking")]

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_protocol::evidence::{Evidence, Stretch};
use weir_protocol::report::Totals;
use weir_scaler::{Autoscaler, Costs, Decision, Learned, Learner, Limit, Observation, Policy, Target};

const POLICY: Policy = Policy {
    min_replicas: 1,
    max_replicas: 32,
    target: Target::DEFAULT,
    scale_down_delay: Some(Duration::from_secs(30)),
    idle_timeout: Duration::from_secs(300),
    headroom: None,
};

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
    assert_eq!(script.run(9, Observation { has_unverified_requests: true, ..idle(0) }).replicas, 1);
    assert_eq!(
        [(1200, 0), (299, 1), (1, 1)].map(|(seconds, serving)| script.run(seconds, idle(serving)).replicas),
        [1, 1, 0]
    );
}

/// A service that may sleep, with `count` replicas of which none serves yet.
fn waking(count: u32) -> Script {
    Script { policy: Policy { min_replicas: 0, ..POLICY }, ..Script::new(count) }
}

fn stuck() -> Observation {
    Observation { is_stuck: true, ..idle(0) }
}

#[test]
fn a_service_that_cannot_start_sleeps_after_the_idle_timeout_and_a_request_wakes_it() {
    let mut script = waking(3);
    assert_eq!(script.run(1200, idle(0)).replicas, 3, "loading is not idle");
    assert_eq!(script.run(299, stuck()).replicas, 3);
    let asleep = script.run(1, stuck());
    assert_eq!((asleep.replicas, asleep.why.as_deref()), (0, Some("No request has come for 300 s.")));
    assert_eq!(script.run(900, stuck()).replicas, 0);
    assert_eq!(script.run(1, Observation { queued: 1, ..stuck() }).replicas, 1);
    assert_eq!([299, 1].map(|seconds| script.run(seconds, stuck()).replicas), [1, 0]);
}

#[test]
fn a_service_that_cannot_start_stays_awake_for_a_request_a_missing_report_or_its_minimum() {
    let waited_for = Observation { has_unverified_requests: true, ..stuck() };
    assert_eq!(waking(1).run(900, waited_for).replicas, 1);
    assert_eq!(waking(1).run(900, Observation { complete: false, ..stuck() }).replicas, 1);
    assert_eq!(Script::new(3).run(900, stuck()).replicas, 3);
}

/// Costs by which a replica makes 100 tokens a second.
fn hundred_tokens_a_second() -> Costs {
    Costs { seconds_per_output_token: 0.01, output_tokens: 100.0, ..Costs::default() }
}

/// Work for 7.5 such replicas, in half of their slots.
fn busy() -> Observation {
    let flow = Totals { generated_tokens: 750, slot_micros: 16_000_000, ..Totals::default() };
    Observation { running: 16, flow, ..idle(8) }
}

fn ten_busy_minutes() -> Script {
    let mut script = Script::new(8);
    script.autoscaler.replace_learner(Learner::restore(Some(hundred_tokens_a_second())));
    assert_eq!(script.run(600, busy()).replicas, 8);
    script
}

#[test]
fn a_learner_that_starts_from_its_predecessor_changes_no_decision() {
    let mut script = ten_busy_minutes();
    let learned = script.autoscaler.learned();
    let old = script.autoscaler.replace_learner(Learner::restore(learned.costs));
    assert_eq!(old.costs(), Some(hundred_tokens_a_second()));
    assert_eq!(script.autoscaler.learned(), learned);
    let mut unswapped = ten_busy_minutes();
    for figures in [busy(), idle(8)] {
        for _ in 0..300 {
            assert_eq!(script.run(1, figures), unswapped.run(1, figures));
        }
    }
}

#[test]
fn a_slower_learner_never_lowers_the_count_and_a_faster_or_empty_one_waits_for_the_delay() {
    let counts_with = |seconds_per_output_token: Option<f64>| {
        let costs = seconds_per_output_token
            .map(|seconds_per_output_token| Costs { seconds_per_output_token, ..hundred_tokens_a_second() });
        let mut script = ten_busy_minutes();
        script.autoscaler.replace_learner(Learner::restore(costs));
        (0..600).map(|_| script.run(1, busy()).replicas).collect::<Vec<_>>()
    };
    let slower = counts_with(Some(0.02));
    assert!(slower.iter().all(|&count| count >= 8), "{slower:?}");
    for counts in [counts_with(Some(0.005)), counts_with(None)] {
        assert_eq!(counts[..30], [8; 30]);
        assert!((4..=5).contains(&counts[599]), "{counts:?}");
    }
}

#[test]
fn a_learner_prices_a_token_by_its_own_slots_and_outgrows_the_costs_that_it_began_with() {
    let evidence = Evidence::of(Stretch { prompt_bytes: 0.0, steps: 100.0, tokens: 100.0, seconds: 4.0 });
    let answer = Totals { measured: 1, measured_output_tokens: 100, evidence, ..Totals::default() };
    let decode_rate = |slots, answers| {
        let mut learner = Learner::restore(Some(hundred_tokens_a_second()));
        for _ in 0..answers {
            learner.observe(&answer, slots);
        }
        learner.costs().unwrap().decode_tokens_per_second().unwrap().round()
    };
    assert_eq!([decode_rate(8, 2), decode_rate(8, 60), decode_rate(2, 60)], [100.0, 200.0, 50.0]);
}

/// Two replicas' work: four answers a second, each of 2,000 bytes and 100 tokens.
fn steady() -> Observation {
    let prefill = Evidence::of(Stretch { prompt_bytes: 2000.0, steps: 1.0, tokens: 1.0, seconds: 0.112 });
    let decode = Evidence::of(Stretch { prompt_bytes: 0.0, steps: 100.0, tokens: 400.0, seconds: 1.6 });
    let flow = Totals {
        arrived: 4,
        arrived_bytes: 8000,
        generated_tokens: 400,
        slot_micros: 7_000_000,
        measured: 4,
        measured_bytes: 8000,
        measured_prompt_tokens: 2000,
        measured_output_tokens: 400,
        evidence: prefill.combine(decode, |prefill, decode| 4.0 * (prefill + decode)),
        ..Totals::default()
    };
    Observation { running: 7, flow, ..idle(3) }
}

#[test]
fn no_single_request_or_report_bends_what_is_learned() {
    const HUGE: u64 = 1 << 40;
    let answer = |prompt_bytes, seconds| Totals {
        measured: 1,
        evidence: Evidence::of(Stretch { prompt_bytes, steps: 1.0, tokens: 1.0, seconds }),
        ..Totals::default()
    };
    let none = Totals::default();
    let outliers = [
        ("padding", Totals { arrived: 1, arrived_bytes: 15 << 20, measured_bytes: 15 << 20, ..answer(15e6, 0.02) }, 0),
        ("a pause", answer(2000.0, 3600.0), 0),
        (
            "wrong usage",
            Totals {
                generated_tokens: HUGE,
                measured_output_tokens: HUGE,
                measured_prompt_tokens: HUGE,
                ..answer(2000.0, 0.112)
            },
            0,
        ),
        ("empty answers", Totals { measured: HUGE, ..none }, 0),
        ("arrivals", Totals { arrived: HUGE, arrived_bytes: HUGE, slot_micros: HUGE, ..none }, 0),
        ("refusals", Totals { refused: HUGE, ..none }, 0),
        ("a queue", none, 1 << 20),
    ];
    let figures_after = |second: Observation| {
        let mut script = Script::new(3);
        script.run(900, steady());
        script.run(1, second);
        script.run(60, steady());
        let learned = script.autoscaler.learned();
        let costs = learned.costs.unwrap();
        let rates = [costs.prefill_tokens_per_second().unwrap(), costs.decode_tokens_per_second().unwrap()];
        let others = [costs.prompt_bytes, costs.output_tokens, learned.mean_work];
        let count = script.run(300, steady()).replicas;
        ([&rates[..], &others, &[1.0 + learned.burstiness / 2.0, 1.0 + learned.headroom_trim]].concat(), count)
    };
    let (expected, expected_count) = figures_after(steady());
    for (name, flow, queued) in outliers {
        let (figures, count) = figures_after(Observation { flow: steady().flow.plus(flow), queued, ..steady() });
        let is_near = figures.iter().zip(&expected).all(|(figure, expected)| (figure / expected - 1.0).abs() < 0.12);
        assert!(is_near && count == expected_count, "{name}: {figures:?} and {count}, not {expected:?}");
    }
}

#[test]
fn a_rise_that_another_made_is_held_too() {
    let mut script = Script::new(1);
    script.run(100, idle(1));
    script.count = 6;
    assert_eq!([30, 2].map(|seconds| script.run(seconds, idle(6)).replicas), [6, 1]);
}

#[test]
fn before_anything_is_measured_a_lasting_queue_gets_a_slot_each_and_a_passing_one_nothing() {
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
fn one_refusal_is_one_request_however_the_observations_fall() {
    let mut autoscaler = Autoscaler::default();
    let counts = (0..12).map(|step| {
        let at = Duration::from_millis(450 * step);
        let flow = Totals { arrived: (step == 0).into(), refused: (step == 9).into(), ..Totals::default() };
        let observation = Observation { at, slots_per_replica: 1, queued: (step < 9).into(), flow, ..idle(0) };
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
            let observation = Observation { at, serving, slots_per_replica, running, queued, flow, complete, has_unverified_requests: false, is_stuck: false, startup, clock: at.as_secs(), flex: Default::default() };
            let decision = autoscaler.decide(&observation, &policy, count);
            prop_assert!((2..=32).contains(&decision.replicas));
            prop_assert_eq!(decision.why.is_some(), std::mem::replace(&mut count, decision.replicas) != decision.replicas);
            let shown = format!("{:?} {:?} {:?}", decision.why, autoscaler.learned(), autoscaler.attainment());
            prop_assert!(!shown.contains("NaN") && !shown.contains("inf"), "{}", shown);
        }
    }
}
