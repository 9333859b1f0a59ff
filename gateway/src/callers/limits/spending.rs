//! What one caller has spent at one gateway.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

/// Since 1970. Gateways compare their times, so this is the wall clock's.
pub type Millis = i64;

pub const WINDOW: Millis = 60_000;
const BILLING_STEP: Millis = 5000;
const MOST_UNBILLED_STEPS: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spending {
    /// Rises with each change, so that a message that was overtaken is ignored.
    pub version: u64,
    /// The last minute, oldest first, and its sums.
    pub seconds: VecDeque<Second>,
    pub requests: u64,
    pub tokens: u64,
    /// The requests that wait or run, and the tokens that are reserved for them.
    pub running: u64,
    pub reserved: u64,
    /// The tokens of ended requests that the operator may not have stored yet, oldest first.
    unbilled: VecDeque<Step>,
}

/// What was spent in one second of the clock. It counts until a minute after its latest part.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Second {
    pub latest: Millis,
    pub requests: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    latest: Millis,
    tokens: u64,
}

/// One request's part of a [`Spending`], until it is settled.
#[derive(Clone, Copy, Debug)]
pub struct Reserved {
    pub at: Millis,
    pub tokens: u64,
}

impl Spending {
    pub fn reserve(&mut self, now: Millis, tokens: u64) -> Reserved {
        self.running += 1;
        self.reserved += tokens;
        Reserved { at: self.add(now, 1, tokens), tokens }
    }

    /// As if the request had never come.
    pub fn cancel(&mut self, reserved: Reserved) {
        self.release(reserved, 1, reserved.tokens);
    }

    pub fn settle(&mut self, now: Millis, reserved: Reserved, tokens: u64) {
        self.release(reserved, 0, reserved.tokens.saturating_sub(tokens));
        if tokens > reserved.tokens {
            self.add(now, 0, tokens - reserved.tokens);
        }
        match self.unbilled.back_mut() {
            Some(step) if step.latest / BILLING_STEP >= now / BILLING_STEP => {
                *step = Step { latest: step.latest.max(now), tokens: step.tokens + tokens };
            }
            _ => self.unbilled.push_back(Step { latest: now, tokens }),
        }
        if self.unbilled.len() > MOST_UNBILLED_STEPS {
            self.merge_closest_steps();
        }
    }

    /// So steps stay about equally long, and the one that the operator has stored in part is a small part of all.
    fn merge_closest_steps(&mut self) {
        let steps = &mut self.unbilled;
        let merged = (1..steps.len() - 1).min_by_key(|&index| steps[index + 1].latest - steps[index - 1].latest);
        if let Some(index) = merged
            && let Some(earlier) = steps.remove(index)
        {
            steps[index].tokens += earlier.tokens;
        }
    }

    /// Forgets what is older than a minute, and what the operator had stored by `billed_until`.
    pub fn expire(&mut self, now: Millis, billed_until: Millis) {
        while let Some(second) = self.seconds.pop_front_if(|second| second.latest + WINDOW <= now) {
            self.requests -= second.requests;
            self.tokens -= second.tokens;
        }
        while self.unbilled.pop_front_if(|step| step.latest < billed_until).is_some() {}
    }

    pub fn unbilled_tokens(&self) -> u64 {
        self.unbilled.iter().map(|step| step.tokens).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.running == 0 && self.seconds.is_empty() && self.unbilled.is_empty()
    }

    /// Returns the time at which it counts. That is `now`, unless the clock has been set back.
    fn add(&mut self, now: Millis, requests: u64, tokens: u64) -> Millis {
        self.version += 1;
        self.requests += requests;
        self.tokens += tokens;
        let last = self.seconds.pop_back_if(|last| last.latest / 1000 >= now / 1000);
        let last = last.unwrap_or(Second { latest: now, requests: 0, tokens: 0 });
        let latest = last.latest.max(now);
        self.seconds.push_back(Second { latest, requests: last.requests + requests, tokens: last.tokens + tokens });
        latest
    }

    /// Ends a reservation, and gives back so much of it if it is still in the last minute.
    fn release(&mut self, reserved: Reserved, requests: u64, tokens: u64) {
        self.version += 1;
        self.running -= 1;
        self.reserved -= reserved.tokens;
        if let Some(second) = self.seconds.iter_mut().rfind(|second| second.latest / 1000 == reserved.at / 1000) {
            let (requests, tokens) = (requests.min(second.requests), tokens.min(second.tokens));
            second.requests -= requests;
            second.tokens -= tokens;
            self.requests -= requests;
            self.tokens -= tokens;
        }
    }
}
