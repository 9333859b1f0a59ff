//! The policy against a fluid model of a service: one shared queue, and replicas that take time to start.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use weir_protocol::report::Totals;
use weir_scaler::{Decision, Demand, History, Limit, Observation, Policy, decide};

const SLOTS: u32 = 4;
/// One replica answers 2 requests a second, of 100 tokens each.
const REQUESTS_PER_SECOND: u64 = 2;
const OUTPUT_TOKENS: u64 = 100;
const DELAY: u64 = 30;

struct Service {
    policy: Policy,
    startup: u64,
    max_queue: u64,
    reporting: bool,
    now: u64,
    /// When each replica is ready.
    replicas: Vec<u64>,
    queue: u64,
    demand: Demand,
    history: History,
    decisions: Vec<Decision>,
}

impl Service {
    fn new(replicas: usize, startup: u64) -> Self {
        Self {
            policy: Policy { min_replicas: 1, max_replicas: 32, scale_down_delay: Some(Duration::from_secs(DELAY)) },
            startup,
            max_queue: 10_000,
            reporting: true,
            now: 0,
            replicas: vec![0; replicas],
            queue: 0,
            demand: Demand::default(),
            history: History::default(),
            decisions: Vec::new(),
        }
    }

    /// Offers `arrivals` requests each second, and returns the count after each.
    fn run(&mut self, seconds: u64, arrivals: u64) -> Vec<u32> {
        (0..seconds).map(|_| self.second(arrivals)).collect()
    }

    fn second(&mut self, arrivals: u64) -> u32 {
        self.now += 1;
        let serving = self.replicas.iter().filter(|&&ready| ready < self.now).count() as u64;
        let answered = (self.queue + arrivals).min(serving * REQUESTS_PER_SECOND);
        let left = self.queue + arrivals - answered;
        self.queue = left.min(self.max_queue);
        let full = u64::from(left > 0);
        let flow = Totals {
            refused: left - self.queue,
            answered,
            generated_tokens: answered * OUTPUT_TOKENS,
            slot_micros: answered * u64::from(SLOTS) * 1_000_000 / REQUESTS_PER_SECOND,
            full_micros: full * serving * 1_000_000,
            full_tokens: full * answered * OUTPUT_TOKENS,
            ..Totals::default()
        };
        let blind = self.observation(serving as u32);
        self.decide(if self.reporting {
            Observation { queued: self.queue as u32, flow, complete: true, ..blind }
        } else {
            blind
        })
    }

    fn observation(&self, serving: u32) -> Observation {
        let (at, startup) = (Duration::from_secs(self.now), Some(Duration::from_secs(self.startup)));
        Observation { at, serving, slots_per_replica: SLOTS, startup, ..Observation::default() }
    }

    /// One second of exactly this load.
    fn report(&mut self, queued: u32, flow: Totals) -> u32 {
        self.now += 1;
        self.decide(Observation { queued, flow, complete: true, ..self.observation(self.replicas.len() as u32) })
    }

    fn decide(&mut self, observation: Observation) -> u32 {
        self.demand = std::mem::take(&mut self.demand).observe(observation);
        let decision;
        (self.history, decision) =
            decide(std::mem::take(&mut self.history), &self.demand, &self.policy, self.replicas.len() as u32);
        self.replicas.resize(decision.replicas as usize, self.now + self.startup);
        self.decisions.push(decision);
        self.replicas.len() as u32
    }
}

fn busy(slots: u64, tokens: u64) -> Totals {
    Totals {
        slot_micros: slots * 1_000_000,
        generated_tokens: tokens,
        answered: tokens / OUTPUT_TOKENS,
        ..Totals::default()
    }
}

#[test]
fn a_slow_start_causes_no_runaway() {
    let counts = Service::new(1, 180).run(900, 7);
    // 3.5 for the load, and 7.6 to clear 455 replica-seconds of backlog in a minute.
    assert_eq!(counts.iter().max(), Some(&12));
    assert_eq!(counts.last(), Some(&4));
}

#[test]
fn a_steady_load_settles_and_stays() {
    let mut service = Service::new(1, 20);
    service.run(300, 7);
    assert_eq!(service.run(1800, 7), [4; 1800]);
}

#[test]
fn refused_requests_are_demand() {
    let mut service = Service { max_queue: 1, ..Service::new(1, 60) };
    service.run(20, 1);
    let counts = service.run(30, 20);
    assert!(counts[1] >= 9 && counts[29] <= 11, "{counts:?}");
}

#[test]
fn silence_takes_the_count_to_the_minimum_after_the_delay_and_not_before() {
    let mut service = Service::new(8, 5);
    service.run(60, 14);
    let counts = service.run(DELAY + 11, 0);
    assert_eq!((counts[DELAY as usize - 1], counts.last()), (8, Some(&1)));
}

#[test]
fn missing_data_is_not_zero_load() {
    let mut service = Service { reporting: false, ..Service::new(5, 5) };
    assert_eq!(service.run(600, 0), [5; 600]);
    assert_eq!(service.decisions[599].limit, Some(Limit::StaleData));
    service.reporting = true;
    assert_eq!(service.run(DELAY + 2, 0)[DELAY as usize..], [5, 1]);
}

#[test]
fn the_same_queue_needs_fewer_replicas_of_a_faster_model() {
    let count_at = |tokens| {
        let mut service = Service::new(1, 10);
        service.policy.max_replicas = 1;
        let flow = Totals { full_micros: 1_000_000, full_tokens: tokens, ..busy(4, tokens) };
        for _ in 0..20 {
            service.report(60, flow);
        }
        assert_eq!(service.decisions[19].limit, Some(Limit::Maximum));
        service.policy.max_replicas = 32;
        (service.report(60, flow), service.decisions[20].why.clone())
    };
    let why = "The load is 7.0 replicas of 100 tokens/s (1.0 running at 100 tokens/s, 6.0 for a queue of 60).";
    assert_eq!(count_at(100), (7, Some(why.into())));
    assert_eq!(count_at(600).0, 2);
}

#[test]
fn half_empty_replicas_stay_when_one_could_not_make_their_tokens() {
    let mut service = Service::new(2, 5);
    for _ in 0..10 {
        service.report(0, Totals { full_micros: 2_000_000, full_tokens: 400, ..busy(8, 400) });
    }
    assert!((0..90).all(|_| service.report(0, busy(2, 300)) == 2));
    assert_eq!((0..45).map(|_| service.report(0, busy(2, 100))).last(), Some(1));
}

#[test]
fn before_anything_is_measured_a_standing_queue_gets_a_slot_each_and_a_passing_one_nothing() {
    let mut service = Service::new(1, 60);
    let counts = [0, 0, 12, 0, 12, 12, 12].map(|queued| service.report(queued, busy(4, 0)));
    assert_eq!(counts, [1, 1, 1, 1, 1, 1, 4]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_reports_give_a_count_within_the_bounds_and_a_reason_for_each_change(
        reports in prop::collection::vec((any::<u32>(), any::<[u64; 6]>(), 0..64_u32), 1..40),
    ) {
        let mut service = Service::new(1, 5);
        service.policy.min_replicas = 2;
        for (queued, figures, shift) in reports {
            let [refused, answered, generated_tokens, slot_micros, full_micros, full_tokens] = figures.map(|n| n >> shift);
            let flow = Totals { refused, answered, generated_tokens, slot_micros, full_micros, full_tokens, ..Totals::default() };
            let before = service.replicas.len() as u32;
            let after = service.report(queued >> (shift / 2), flow);
            prop_assert!((2..=32).contains(&after) && service.demand.need().replicas().is_finite());
            prop_assert_eq!(service.decisions.last().unwrap().why.is_some(), after != before);
        }
    }
}
