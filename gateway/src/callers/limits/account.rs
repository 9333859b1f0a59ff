//! What one caller has spent at all gateways, and whether it may spend more.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use weir_crds::{Limits, MonthlyUse};
use weir_protocol::month::Month;

use super::spending::{Millis, Reserved, Second, Spending, WINDOW};

/// Other gateways have heard of anything older than this.
const UNTOLD_FOR: Millis = 1000;
/// A gateway repeats itself while it has requests. One that has been silent for this long has none.
const PEER_SILENCE: Millis = 3000;
/// Until one of the caller's requests has ended here.
const ASSUMED_ANSWER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    RequestsPerMinute,
    TokensPerMinute,
    Concurrent,
    TokensPerMonth,
}

impl Limit {
    pub const ALL: [Self; 4] = [Self::RequestsPerMinute, Self::TokensPerMinute, Self::Concurrent, Self::TokensPerMonth];

    pub fn field(self) -> &'static str {
        match self {
            Self::RequestsPerMinute => "requestsPerMinute",
            Self::TokensPerMinute => "tokensPerMinute",
            Self::Concurrent => "concurrent",
            Self::TokensPerMonth => "tokensPerMonth",
        }
    }

    pub fn of(self, limits: &Limits) -> Option<u64> {
        match self {
            Self::RequestsPerMinute => limits.requests_per_minute,
            Self::TokensPerMinute => limits.tokens_per_minute,
            Self::Concurrent => limits.concurrent,
            Self::TokensPerMonth => limits.tokens_per_month,
        }
    }

    /// What a request with so many tokens takes of it.
    fn need(self, tokens: u64) -> u64 {
        match self {
            Self::RequestsPerMinute | Self::Concurrent => 1,
            Self::TokensPerMinute | Self::TokensPerMonth => tokens,
        }
    }
}

/// All that a decision rests on, beside the account.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub time: Timestamp,
    pub limits: &'a Limits,
    pub billed: Option<&'a MonthlyUse>,
    /// The other gateways that can be reached.
    pub peers: u64,
}

#[derive(Debug)]
pub struct Granted {
    pub reserved: Reserved,
    /// There is room even if every other gateway has just done as this one has.
    pub is_safe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exceeded {
    pub limit: Limit,
    pub allowed: u64,
    pub need: u64,
    pub relief: Relief,
}

/// When the same request would be admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relief {
    After(Duration),
    NextMonth(Duration),
    /// It alone is more than the limit.
    Never,
}

/// How much of a minute's limit is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub allowed: u64,
    pub remaining: u64,
    /// Until all of it is.
    pub reset: Duration,
}

#[derive(Default)]
pub struct Account {
    pub own: Spending,
    /// Whether it is among those that the other gateways are told of next.
    pub is_active: bool,
    /// Refusals since the gateway's start, by [`Limit`].
    pub refused: [u64; 4],
    peers: Vec<Heard>,
    billed_tokens: u64,
    /// How long its requests have lately taken.
    usual_answer: Option<Duration>,
}

struct Heard {
    boot_id: Arc<str>,
    spending: Spending,
    at: Millis,
}

impl Account {
    pub fn reserve(&mut self, terms: Terms<'_>, tokens: u64) -> Result<Granted, Exceeded> {
        self.expire(terms);
        let now = terms.time.as_millisecond();
        if let Some(exceeded) = self.exceeded(terms, tokens) {
            return Err(exceeded);
        }
        let has_room_for_all = |limit: Limit| {
            let need = limit.need(tokens);
            let room = limit.of(terms.limits).map(|allowed| allowed - self.used(limit) - need);
            room.is_none_or(|room| room / terms.peers >= self.untold(limit, now) + need)
        };
        let is_safe = terms.peers == 0 || Limit::ALL.into_iter().all(has_room_for_all);
        Ok(Granted { reserved: self.own.reserve(now, tokens), is_safe })
    }

    pub fn is_empty(&self) -> bool {
        self.all().all(Spending::is_empty)
    }

    pub fn settle(&mut self, time: Timestamp, reserved: Reserved, tokens: u64) {
        let now = time.as_millisecond();
        let took = Duration::from_millis((now - reserved.at).max(0) as u64);
        self.usual_answer = Some(self.usual_answer.map_or(took, |usual| (usual * 7 + took) / 8));
        self.own.settle(now, reserved, tokens);
    }

    pub fn hear(&mut self, time: Timestamp, boot_id: &Arc<str>, spending: Spending) {
        let heard = Heard { boot_id: boot_id.clone(), spending, at: time.as_millisecond() };
        match self.peers.iter_mut().find(|known| known.boot_id == *boot_id) {
            Some(known) if known.spending.version > heard.spending.version => {}
            Some(known) => *known = heard,
            None => self.peers.push(heard),
        }
    }

    /// What it has heard, by each gateway's boot id.
    pub fn heard(&self) -> impl Iterator<Item = (Arc<str>, Spending)> {
        self.peers.iter().map(|peer| (peer.boot_id.clone(), peer.spending.clone()))
    }

    /// For one of the two limits of a minute, as of the last reservation.
    pub fn allowance(&self, terms: Terms<'_>, limit: Limit) -> Option<Allowance> {
        let allowed = limit.of(terms.limits)?;
        let latest = self.all().filter_map(|spending| spending.seconds.back()).map(|second| second.latest).max();
        let reset = latest.map_or(Duration::ZERO, |latest| span(terms.time, latest + WINDOW));
        Some(Allowance { allowed, remaining: allowed.saturating_sub(self.used(limit)), reset })
    }

    pub fn expire(&mut self, terms: Terms<'_>) {
        let now = terms.time.as_millisecond();
        let month = Month::of(terms.time);
        let billed = terms.billed.filter(|billed| billed.month == month);
        self.billed_tokens = billed.map_or(0, |billed| billed.tokens);
        let billed_until = billed.map_or(month.start(), |billed| billed.counted_until.0.max(month.start()));
        self.own.expire(now, billed_until.as_millisecond());
        for peer in &mut self.peers {
            peer.spending.expire(now, billed_until.as_millisecond());
            if now > peer.at + PEER_SILENCE {
                peer.spending.running = 0;
                peer.spending.reserved = 0;
            }
        }
        self.peers.retain(|peer| !peer.spending.is_empty() || now <= peer.at + PEER_SILENCE);
    }

    fn all(&self) -> impl Iterator<Item = &Spending> {
        self.peers.iter().map(|peer| &peer.spending).chain([&self.own])
    }

    fn used(&self, limit: Limit) -> u64 {
        let at_gateways = self.all().map(|spending| match limit {
            Limit::RequestsPerMinute => spending.requests,
            Limit::TokensPerMinute => spending.tokens,
            Limit::Concurrent => spending.running,
            Limit::TokensPerMonth => spending.unbilled_tokens() + spending.reserved,
        });
        at_gateways.sum::<u64>() + if limit == Limit::TokensPerMonth { self.billed_tokens } else { 0 }
    }

    /// The most of this gateway's own spending that the others may not know of.
    fn untold(&self, limit: Limit, now: Millis) -> u64 {
        let recent = self.own.seconds.iter().rev().take_while(|second| second.latest + UNTOLD_FOR > now);
        match limit {
            Limit::Concurrent => self.own.running,
            _ => recent.map(|second| part(second, limit)).sum(),
        }
    }

    /// Of the limits that the request would pass, the one with the longest wait.
    fn exceeded(&self, terms: Terms<'_>, tokens: u64) -> Option<Exceeded> {
        let passed = Limit::ALL.into_iter().filter_map(|limit| {
            let allowed = limit.of(terms.limits)?;
            let need = limit.need(tokens);
            let excess = self.used(limit).saturating_add(need).checked_sub(allowed).filter(|&excess| excess > 0)?;
            let relief = if need > allowed { Relief::Never } else { self.relief(terms.time, limit, excess) };
            Some(Exceeded { limit, allowed, need, relief })
        });
        passed.max_by_key(|exceeded| exceeded.relief)
    }

    fn relief(&self, time: Timestamp, limit: Limit, excess: u64) -> Relief {
        let reserved: u64 = self.all().map(|spending| spending.reserved).sum();
        let an_answer = self.usual_answer.unwrap_or(ASSUMED_ANSWER);
        Relief::After(match limit {
            Limit::Concurrent => an_answer.div_f64(self.used(limit) as f64),
            // Running requests usually give back much of what they have reserved.
            Limit::TokensPerMinute if excess <= reserved / 2 && self.usual_answer.is_some() => {
                self.until_expired(time, limit, excess).min(an_answer)
            }
            Limit::RequestsPerMinute | Limit::TokensPerMinute => self.until_expired(time, limit, excess),
            Limit::TokensPerMonth if excess <= reserved => an_answer,
            Limit::TokensPerMonth => return Relief::NextMonth(span(time, Month::of(time).end().as_millisecond())),
        })
    }

    /// How long it is until so much of the last minute's spending no longer counts.
    fn until_expired(&self, time: Timestamp, limit: Limit, amount: u64) -> Duration {
        let mut seconds: Vec<_> = self.all().flat_map(|spending| &spending.seconds).collect();
        seconds.sort_unstable_by_key(|second| second.latest);
        let mut expired = 0;
        let last = seconds.into_iter().find(|second| {
            expired += part(second, limit);
            expired >= amount
        });
        last.map_or(Duration::ZERO, |second| span(time, second.latest + WINDOW))
    }
}

fn part(second: &Second, limit: Limit) -> u64 {
    if limit == Limit::RequestsPerMinute { second.requests } else { second.tokens }
}

fn span(from: Timestamp, until: Millis) -> Duration {
    Duration::from_millis((until - from.as_millisecond()).max(0) as u64)
}
