use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use weir_crds::{Limits, MonthlyUse};

use super::account::{Account, Exceeded, Limit, Relief, Terms};
use super::spending::Reserved;

/// Gateways that take each other's word as `permit.rs` does.
struct Gateways {
    accounts: Vec<Account>,
    limits: Limits,
    billed: Option<MonthlyUse>,
    time: Timestamp,
}

impl Gateways {
    fn new(count: usize, limits: Value) -> Self {
        let accounts = (0..count).map(|_| Account::default()).collect();
        let time = "2027-01-31T23:00:00Z".parse().unwrap();
        Self { accounts, limits: serde_json::from_value(limits).unwrap(), billed: None, time }
    }

    fn pass(&mut self, millis: i64) {
        self.time += SignedDuration::from_millis(millis);
    }

    fn tell(&mut self, from: usize, to: usize) {
        if from != to {
            let spending = self.accounts[from].own.clone();
            self.accounts[to].hear(self.time, &from.to_string().into(), spending);
        }
    }

    fn exchange(&mut self, at: usize) {
        for other in 0..self.accounts.len() {
            self.tell(at, other);
            self.tell(other, at);
        }
    }

    fn reserve(&mut self, at: usize, tokens: u64) -> Result<(Reserved, bool), Exceeded> {
        let peers = self.accounts.len() as u64 - 1;
        let terms = Terms { time: self.time, limits: &self.limits, billed: self.billed.as_ref(), peers };
        self.accounts[at].reserve(terms, tokens).map(|granted| (granted.reserved, granted.is_safe))
    }

    fn admit(&mut self, at: usize, tokens: u64) -> Result<Reserved, Exceeded> {
        let (reserved, is_safe) = self.reserve(at, tokens).or_else(|_| {
            self.exchange(at);
            self.reserve(at, tokens)
        })?;
        if is_safe {
            return Ok(reserved);
        }
        self.exchange(at);
        self.accounts[at].own.cancel(reserved);
        Ok(self.reserve(at, tokens)?.0)
    }

    fn answer(&mut self, at: usize, tokens: u64) -> Result<(), Exceeded> {
        let reserved = self.admit(at, tokens)?;
        self.accounts[at].settle(self.time, reserved, tokens);
        Ok(())
    }
}

#[test]
fn no_minute_has_more_than_the_limit_and_little_of_it_is_lost_however_the_load_falls() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = random.usize(1..5);
        let (pause, favourite) = (random.i64(2..120), random.f64());
        let mut gateways = Gateways::new(count, json!({"requestsPerMinute": 600}));
        let start = gateways.time.as_millisecond();
        let (mut admitted, mut told) = (Vec::new(), start);
        while gateways.time.as_millisecond() < start + 300_000 {
            let at = if random.f64() < favourite { 0 } else { random.usize(..count) };
            if gateways.answer(at, 1).is_ok() {
                admitted.push(gateways.time.as_millisecond());
            }
            gateways.pass(random.i64(0..=pause));
            if gateways.time.as_millisecond() > told + 500 {
                told = gateways.time.as_millisecond();
                (0..count).for_each(|at| gateways.exchange(at));
            }
        }
        assert!((2900..=3000).contains(&admitted.len()), "seed {seed}: {}", admitted.len());
        assert!(admitted.windows(601).all(|times| times[600] - times[0] >= 60_000), "seed {seed}");
    }
}

#[test]
fn parallel_requests_never_pass_a_limit_though_no_gateway_has_told_another() {
    for (limits, expected) in
        [(json!({"concurrent": 50}), 50), (json!({"tokensPerMinute": 1000}), 10), (json!({"tokensPerMonth": 2500}), 25)]
    {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut gateways = Gateways::new(3, limits.clone());
            assert_eq!(
                (0..200).filter(|_| gateways.admit(random.usize(..3), 100).is_ok()).count(),
                expected,
                "{limits}"
            );
        }
    }
}

#[test]
fn what_was_reserved_and_not_used_is_free_again_at_any_gateway() {
    let mut gateways = Gateways::new(2, json!({"tokensPerMinute": 1000, "concurrent": 1}));
    let reserved = gateways.admit(0, 900).unwrap();
    assert!(gateways.admit(1, 1).is_err());
    gateways.pass(1500);
    gateways.accounts[0].settle(gateways.time, reserved, 100);
    assert_eq!(gateways.admit(1, 901).unwrap_err().limit, Limit::TokensPerMinute);
    gateways.admit(1, 900).unwrap();
}

#[test]
fn the_wait_that_is_told_is_the_wait() {
    let mut gateways = Gateways::new(2, json!({"requestsPerMinute": 2, "tokensPerMinute": 100}));
    gateways.answer(0, 10).unwrap();
    gateways.pass(20_000);
    gateways.answer(1, 80).unwrap();
    gateways.pass(500);
    let relief = |gateways: &mut Gateways, tokens| gateways.answer(0, tokens).unwrap_err().relief;
    assert_eq!(relief(&mut gateways, 1), Relief::After(Duration::from_millis(39_500)));
    assert_eq!(relief(&mut gateways, 50), Relief::After(Duration::from_millis(59_500)));
    assert_eq!(relief(&mut gateways, 101), Relief::Never);
    gateways.pass(39_499);
    assert!(gateways.answer(0, 1).is_err());
    gateways.pass(1);
    gateways.answer(0, 1).unwrap();
}

#[test]
fn a_gateway_that_has_gone_keeps_its_minute_and_loses_its_running_requests() {
    let mut gateways = Gateways::new(2, json!({"concurrent": 1, "requestsPerMinute": 2}));
    gateways.admit(1, 1).unwrap();
    gateways.accounts.pop();
    assert_eq!(gateways.answer(0, 1).unwrap_err().limit, Limit::Concurrent);
    gateways.pass(3001);
    gateways.answer(0, 1).unwrap();
    assert_eq!(gateways.answer(0, 1).unwrap_err().limit, Limit::RequestsPerMinute);
}

#[test]
fn a_month_counts_each_token_once_whether_the_operator_has_stored_it_or_not() {
    let mut gateways = Gateways::new(2, json!({"tokensPerMonth": 1000}));
    for request in 0..90 {
        gateways.answer(request % 2, 10).unwrap();
        gateways.pass(20_000);
        (0..2).for_each(|at| gateways.exchange(at));
    }
    let half_an_hour = Relief::NextMonth(Duration::from_mins(30));
    for billed in [Value::Null, json!({"month": "2027-01", "tokens": 900, "countedUntil": "2027-01-31T23:30:00Z"})] {
        gateways.billed = serde_json::from_value(billed).unwrap();
        assert_eq!(gateways.admit(0, 101).unwrap_err().relief, half_an_hour);
        let reserved = gateways.admit(0, 100).unwrap();
        gateways.accounts[0].own.cancel(reserved);
    }
    gateways.answer(1, 100).unwrap();
    gateways.pass(30 * 60_000);
    gateways.answer(0, 1000).unwrap();
}

#[test]
fn a_busy_callers_tokens_count_about_once_though_the_operator_lags_by_an_hour() {
    let mut gateways = Gateways::new(1, json!({"tokensPerMonth": 10_100}));
    gateways.pass(-24 * 3_600_000);
    for second in 0..10_000 {
        let counted_until = gateways.time - SignedDuration::from_hours(1);
        let billed = json!({"month": "2027-01", "tokens": (second - 3600).max(0), "countedUntil": counted_until});
        gateways.billed = serde_json::from_value(billed).unwrap();
        gateways.answer(0, 1).unwrap();
        gateways.pass(1000);
    }
    assert!(gateways.answer(0, 101).is_err());
}

#[test]
fn before_any_answer_has_ended_a_client_is_not_told_to_come_back_at_once() {
    for (limits, seconds) in [(json!({"tokensPerMinute": 2000}), 60), (json!({"concurrent": 1}), 10)] {
        let mut gateways = Gateways::new(1, limits);
        gateways.admit(0, 1900).unwrap();
        assert_eq!(gateways.admit(0, 200).unwrap_err().relief, Relief::After(Duration::from_secs(seconds)));
    }
}
