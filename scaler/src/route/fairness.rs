//! Whose turn it is, among callers that wait.
//!
//! Each caller has a position: the tokens that it has been served, divided by its share. The lowest goes next. A request
//! is charged an estimate when it starts, and the difference when it ends.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use weir_protocol::offer::{Sponsor, Used};
use weir_protocol::priority::Priority;

use crate::speed::fading::Fading;

/// Makes a token cost a whole number, whatever the share.
const UNITS_PER_TOKEN: u64 = 1 << 16;
/// The guess for an answer's tokens, until one has ended.
const FIRST_GUESS: f64 = 256.0;
/// After that it follows about this many answers.
const GUESS_MEMORY: f64 = 20.0;

pub type CallerId = u64;

/// On whose account a request runs, and at what price. The default is for all requests that have no Caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub caller: CallerId,
    pub weight: u32,
    priority: Priority,
}

impl Default for Share {
    fn default() -> Self {
        Self { caller: 0, weight: 1, priority: Priority::Normal }
    }
}

impl Share {
    /// Anyone may claim a priority, so without a Caller a high one buys nothing here.
    pub fn of(sponsor: Option<&Sponsor>, priority: Priority) -> Self {
        let Some(Sponsor { name, share }) = sponsor else {
            return Self { priority: priority.min(Priority::Normal), ..Self::default() };
        };
        Self { caller: BuildHasherDefault::<DefaultHasher>::new().hash_one(name), weight: (*share).max(1), priority }
    }

    pub fn has_caller(self) -> bool {
        self.caller != Self::default().caller
    }

    /// Each level of priority divides the price by four.
    fn cost(self, tokens: u64) -> u128 {
        let price = match self.priority {
            Priority::High => UNITS_PER_TOKEN / 4,
            Priority::Normal => UNITS_PER_TOKEN,
            Priority::Low => UNITS_PER_TOKEN * 4,
        };
        (u128::from(tokens) * u128::from(price) / u128::from(self.weight)).max(1)
    }
}

/// What a running request has been charged.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    share: Share,
    cost: u128,
    /// Its caller's position before that.
    from: u128,
}

#[derive(Default)]
struct Account {
    position: u128,
    /// Refunds that would have put it ahead of a newcomer. They pay for its next requests.
    credit: u128,
    /// Those that wait or run.
    requests: u32,
    running: u32,
}

#[derive(Default)]
pub struct Fairness {
    accounts: BTreeMap<CallerId, Account>,
    /// The highest position at which a request has started. A newcomer gets the place just before it: so it is next,
    /// and its idle time has earned it no more than that.
    front: u128,
    requests: u32,
    output_tokens: Fading,
}

impl Fairness {
    pub fn position(&self, caller: CallerId) -> u128 {
        self.accounts.get(&caller).map_or(0, |account| account.position)
    }

    /// Whether it has just one request, and others have some too.
    pub fn is_quiet(&self, caller: CallerId) -> bool {
        self.requests > 1 && self.accounts.get(&caller).is_some_and(|account| account.requests == 1)
    }

    pub fn has_several_callers(&self) -> bool {
        self.accounts.len() > 1
    }

    pub fn arrive(&mut self, share: Share) {
        let account = self.accounts.entry(share.caller).or_default();
        let was_waiting = account.requests > account.running;
        if !was_waiting {
            account.position = account.position.max(self.front.saturating_sub(1));
        }
        account.requests += 1;
        self.requests += 1;
    }

    pub fn start(&mut self, share: Share, prompt_tokens: u64, most_output_tokens: Option<u32>) -> Charge {
        let usual_output = self.output_tokens.value().unwrap_or(FIRST_GUESS) as u32;
        let cost = share.cost(prompt_tokens + u64::from(most_output_tokens.unwrap_or(u32::MAX).min(usual_output)));
        let account = self.accounts.entry(share.caller).or_default();
        let from = account.position;
        let from_credit = account.credit.min(cost - 1);
        account.credit -= from_credit;
        account.position += cost - from_credit;
        account.running += 1;
        self.front = self.front.max(from).max(1);
        Charge { share, cost, from }
    }

    /// The request has not run after all, and its caller has its place back.
    pub fn take_back(&mut self, charge: Charge) {
        self.correct(charge, 0, charge.from);
        self.front = self.front.min(self.position(charge.share.caller)).max(1);
    }

    pub fn settle(&mut self, charge: Charge, used: Used) {
        if used.generated > 0 {
            self.output_tokens.add(used.generated.into(), 1.0, GUESS_MEMORY);
        }
        let has_more = self.accounts.get(&charge.share.caller).is_some_and(|account| account.requests > 1);
        let lowest = if has_more { self.front } else { self.front - 1 };
        self.correct(charge, charge.share.cost(used.tokens()), lowest);
    }

    /// A refund moves the caller no lower than `lowest`.
    fn correct(&mut self, charge: Charge, owed: u128, lowest: u128) {
        let Some(account) = self.accounts.get_mut(&charge.share.caller) else { return };
        account.running -= 1;
        account.position += owed;
        let refund = charge.cost + account.credit;
        let moved = refund.min(account.position.saturating_sub(lowest));
        account.position -= moved;
        account.credit = refund - moved;
    }

    pub fn leave(&mut self, share: Share) {
        let Some(account) = self.accounts.get_mut(&share.caller) else { return };
        account.requests -= 1;
        self.requests -= 1;
        if self.requests == 0 {
            // Nobody is left who has waited for what the others took.
            self.accounts.clear();
        } else if account.requests == 0 && account.position < self.front {
            self.accounts.remove(&share.caller);
        }
    }
}
