//! The tokens that no answer told of, as when its client left. Only the engine's own counters show them.
//!
//! Those counters also hold the tokens of requests in flight. So a reading is compared only once all the requests that
//! ran then have ended. Under load the difference is too low by what they generated later, and at rest it is exact.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub prompt: u64,
    pub generated: u64,
}

impl Tokens {
    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self { prompt: operation(self.prompt, other.prompt), generated: operation(self.generated, other.generated) }
    }

    fn add(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }

    fn less(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// Whom tokens are counted for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account {
    /// The `caller` label.
    pub caller: Arc<str>,
    pub payer: Option<Arc<str>>,
    /// The `request_type`.
    pub kind: &'static str,
    /// vLLM's counter has a prompt once for each answer, and its `usage` has it once.
    pub answers_each: u32,
    /// It was a flex request that was stopped. Its tokens explain the counters, and are charged to nobody.
    pub has_made_way: bool,
}

/// The engine's counters, with the ids of the requests at that moment.
#[derive(Clone, Copy)]
pub struct Counters {
    pub tokens: Tokens,
    pub is_engine_busy: bool,
    pub oldest_in_flight: Option<u64>,
    pub next_id: u64,
}

struct Checkpoint {
    engine: Tokens,
    /// For the requests before `next_id`, as they end.
    counted: Tokens,
    next_id: u64,
}

#[derive(Default)]
pub struct Unmetered {
    /// What the engine's counters would read if nothing were missing or in flight.
    counted: Tokens,
    /// Whether `counted` starts from the same point as they do.
    is_aligned: bool,
    checkpoint: Option<Checkpoint>,
    last_engine: Option<Tokens>,
    has_ended_since: bool,
    /// No more than this can be missing.
    most: Tokens,
    /// The weight of each account that has had a request end untold.
    shares: BTreeMap<Account, Tokens>,
}

impl Unmetered {
    /// For an engine whose counters will start from zero.
    pub fn of_new_engine() -> Self {
        Self { is_aligned: true, ..Self::default() }
    }

    pub fn ended(&mut self, id: u64, counted: Tokens) {
        self.has_ended_since = true;
        self.counted.add(counted);
        if let Some(checkpoint) = self.checkpoint.as_mut().filter(|checkpoint| id < checkpoint.next_id) {
            checkpoint.counted.add(counted);
        }
    }

    /// A request has ended untold, with up to `most` tokens.
    pub fn doubt(&mut self, account: Account, most: Tokens) {
        self.most.add(most);
        self.shares.entry(account).or_default().add(most);
    }

    /// Returns the tokens that have come to light.
    pub fn reconcile(&mut self, counters: Counters) -> Vec<(Account, Tokens)> {
        let engine = counters.tokens;
        let last_engine = self.last_engine.unwrap_or(engine);
        let has_restarted = last_engine.less(engine) != Tokens::default();
        if has_restarted {
            *self = Self::default();
        }
        let missing = self.compare(counters);
        let found = self.share_out(missing.combine(self.most, u64::min));

        let is_idle = counters.oldest_in_flight.is_none() && !counters.is_engine_busy;
        if is_idle && engine == last_engine && !self.has_ended_since {
            *self = Self { counted: engine, ..Self::of_new_engine() };
        }
        self.last_engine = Some(engine);
        self.has_ended_since = false;
        found
    }

    /// What an earlier reading had beyond the counted, once all the requests that ran then have ended.
    fn compare(&mut self, counters: Counters) -> Tokens {
        let Counters { tokens: engine, oldest_in_flight, next_id, .. } = counters;
        if self.checkpoint.is_none() || oldest_in_flight.is_none() {
            self.checkpoint = Some(Checkpoint { engine, counted: self.counted, next_id });
        }
        let due = self.checkpoint.take_if(|checkpoint| oldest_in_flight.is_none_or(|id| id >= checkpoint.next_id));
        due.filter(|_| self.is_aligned).map(|due| due.engine.less(due.counted)).unwrap_or_default()
    }

    fn share_out(&mut self, mut missing: Tokens) -> Vec<(Account, Tokens)> {
        if missing == Tokens::default() {
            return Vec::new();
        }
        self.counted.add(missing);
        self.most = self.most.less(missing);
        let mut weight =
            self.shares.values().fold(Tokens::default(), |sum, share| sum.combine(*share, u64::saturating_add));
        let part = |missing: u64, share: u64, weight: u64| {
            (u128::from(missing) * u128::from(share) / u128::from(weight.max(share).max(1))) as u64
        };
        let mut found = Vec::new();
        for (account, share) in &mut self.shares {
            let tokens = Tokens {
                prompt: part(missing.prompt, share.prompt, weight.prompt),
                generated: part(missing.generated, share.generated, weight.generated),
            };
            missing = missing.less(tokens);
            weight = weight.less(*share);
            found.push((account.clone(), tokens));
            // What comes to light later is more likely to be of later requests.
            *share = share.combine(*share, |share, _| share.div_ceil(2));
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(prompt: u64, generated: u64) -> Tokens {
        Tokens { prompt, generated }
    }

    fn account(caller: &str) -> Account {
        Account { payer: None, caller: caller.into(), kind: "chat", answers_each: 1, has_made_way: false }
    }

    fn read(unmetered: &mut Unmetered, tokens: Tokens, oldest_in_flight: Option<u64>, next_id: u64) -> Vec<Tokens> {
        let found = unmetered.reconcile(Counters { tokens, is_engine_busy: false, oldest_in_flight, next_id });
        found.into_iter().map(|(_, tokens)| tokens).collect()
    }

    #[test]
    fn what_is_missing_goes_to_those_who_left_and_never_what_another_is_still_generating() {
        let mut unmetered = Unmetered::of_new_engine();
        for (id, caller, most) in [(1, "a", 100), (2, "b", 200)] {
            unmetered.ended(id, tokens(0, 1));
            unmetered.doubt(account(caller), tokens(most, most));
        }
        assert_eq!(read(&mut unmetered, tokens(1030, 58), Some(3), 4), []);
        unmetered.ended(3, tokens(1000, 53));
        assert_eq!(read(&mut unmetered, tokens(2030, 99), Some(4), 5), [tokens(10, 1), tokens(20, 2)]);
        unmetered.ended(4, tokens(1000, 50));
        assert_eq!(read(&mut unmetered, tokens(2030, 111), None, 5), [tokens(0, 1), tokens(0, 2)]);
        assert_eq!(read(&mut unmetered, tokens(2030, 111), None, 5), []);
    }

    #[test]
    fn nobody_gets_what_an_engine_counted_before_or_by_itself_or_more_than_they_can_have_used() {
        let mut unmetered = Unmetered::default();
        for total in [5000, 7000, 7000] {
            assert_eq!(read(&mut unmetered, tokens(total, total), None, 1), []);
        }
        unmetered.ended(1, Tokens::default());
        unmetered.doubt(account("a"), tokens(100, 100));
        assert_eq!(read(&mut unmetered, tokens(7040, 9000), None, 2), [tokens(40, 100)]);
        unmetered.doubt(account("a"), tokens(100, 100));
        assert_eq!(read(&mut unmetered, tokens(8000, 5), Some(2), 3), [], "it has restarted");
    }
}
