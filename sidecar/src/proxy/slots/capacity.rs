//! What the engine can really run. Its slots are only a ceiling: what its KV cache cannot hold waits inside it, where
//! nothing can order or move it.

use std::time::Duration;

use weir_protocol::health::CALM_PERIOD;

/// The rest of the cache is left for the running answers to grow into.
const CACHE_SHARE: f64 = 0.95;
/// Requests that wait while they would fill less of the cache than this wait for something else, such as a prefill.
const SHORT_SHARE: f64 = 0.75;
/// Flex requests start only within the first share of the cache's room, and one makes way beyond the second.
const FLEX_STARTS_WITHIN: f64 = 0.7;
const FLEX_STOPS_BEYOND: f64 = 0.9;
/// A large request that has waited this long goes to wait in the engine, so that small ones cannot starve it.
const STARVED_AFTER: Duration = Duration::from_secs(10);

/// What a request takes of the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub slots: u32,
    /// An estimate, of its prompt and its answer so far.
    pub tokens: u64,
}

/// What the engine's own metrics say. It counts sequences.
#[derive(Clone, Copy, Debug, Default)]
pub struct EngineLoad {
    pub running: Option<u32>,
    pub waiting: u32,
    pub cache: Option<CacheUse>,
}

/// In tokens.
#[derive(Clone, Copy, Debug)]
pub struct CacheUse {
    pub size: f64,
    pub used: f64,
}

#[derive(Clone, Copy)]
struct Cache {
    room: f64,
    /// What the engine held beyond the estimates, when it last told. Shared prefixes make it negative.
    correction: f64,
}

pub struct Capacity {
    slots: u32,
    /// Those of them that may be taken, for tokens to come fast enough.
    open_slots: u32,
    /// By all the requests that have been sent to the engine.
    taken: Size,
    cache: Option<Cache>,
    /// How many of its requests the cache holds at once, if that is fewer than the slots.
    usable_slots: u32,
    last_waiting: u32,
    /// Of the slots that are taken. Only a wait that two scrapes have shown counts.
    waiting_in_engine: u32,
    lacks_room_until: Duration,
}

impl Capacity {
    pub fn new(slots: u32) -> Self {
        Self {
            slots,
            open_slots: slots,
            taken: Size::default(),
            cache: None,
            usable_slots: slots,
            last_waiting: 0,
            waiting_in_engine: 0,
            lacks_room_until: Duration::ZERO,
        }
    }

    /// An idle engine takes any request, and judges for itself whether it is too large.
    pub fn fits(&self, size: Size, waited: Duration) -> bool {
        self.taken.slots == 0 || (self.has_free_slot() && self.has_room_for(size, waited))
    }

    /// One is enough for a request of several sequences to start. Waiting for more would leave slots idle.
    pub fn has_free_slot(&self) -> bool {
        self.taken.slots < self.open_slots
    }

    /// The same as [`Self::fits`], with a slot for each of its sequences.
    pub fn fits_whole(&self, size: Size, waited: Duration) -> bool {
        self.fits(size, waited) && (self.taken.slots == 0 || self.taken.slots + size.slots <= self.open_slots)
    }

    /// Whether a flex request fits whole, and leaves plenty of the cache.
    pub fn can_spare(&self, size: Size) -> bool {
        let is_roomy = |cache: Cache| self.tokens_held(cache) + size.tokens as f64 <= cache.room * FLEX_STARTS_WITHIN;
        self.taken.slots == 0 || (self.fits_whole(size, Duration::ZERO) && self.cache.is_none_or(is_roomy))
    }

    /// Whether requests wait inside the engine, or soon would. One request alone may have all of the cache.
    pub fn is_crowded(&self) -> bool {
        let is_filling = self.cache.is_some_and(|cache| self.tokens_held(cache) > cache.room * FLEX_STOPS_BEYOND);
        self.waiting_in_engine > 0 || (is_filling && self.taken.slots > 1)
    }

    pub fn set_limit(&mut self, limit: Option<u32>) {
        self.open_slots = limit.unwrap_or(self.slots).min(self.slots);
    }

    pub fn open_slots(&self) -> u32 {
        self.open_slots
    }

    fn has_room_for(&self, size: Size, waited: Duration) -> bool {
        let fits = |cache: Cache| {
            let is_worth_waiting = waited < STARVED_AFTER && size.tokens as f64 <= cache.room;
            self.tokens_held(cache) + if is_worth_waiting { size.tokens as f64 } else { 0.0 } <= cache.room
        };
        self.waiting_in_engine == 0 && self.cache.is_none_or(fits)
    }

    fn tokens_held(&self, cache: Cache) -> f64 {
        self.taken.tokens as f64 + cache.correction
    }

    pub fn take(&mut self, size: Size) {
        self.taken.slots += size.slots;
        self.taken.tokens += size.tokens;
    }

    pub fn give_back(&mut self, size: Size) {
        self.taken.slots -= size.slots;
        self.taken.tokens -= size.tokens;
        self.waiting_in_engine = self.waiting_in_engine.saturating_sub(size.slots);
    }

    /// For a request that is stopped. What it has made unstreamed is known only as a part of the correction.
    pub fn give_back_with_answer(&mut self, size: Size) {
        if let Some(cache) = &mut self.cache {
            cache.correction -= cache.correction.max(0.0) * f64::from(size.slots) / f64::from(self.taken.slots);
        }
        self.give_back(size);
    }

    /// `tokens_in_engine` is the estimate for the requests that the engine has begun. `blocked` is the first in line, if
    /// it waits although a slot is free.
    pub fn observe(&mut self, now: Duration, engine: EngineLoad, tokens_in_engine: u64, blocked: Option<Size>) {
        let lasting = engine.waiting.min(std::mem::replace(&mut self.last_waiting, engine.waiting));
        self.waiting_in_engine = lasting.min(self.taken.slots.saturating_sub(1));
        self.cache = engine
            .cache
            .map(|cache| Cache { room: cache.size * CACHE_SHARE, correction: cache.used - tokens_in_engine as f64 });
        let wanted = |cache| self.tokens_held(cache) + blocked.unwrap_or_default().tokens as f64;
        let is_short = self.cache.is_some_and(|cache| wanted(cache) > cache.room * SHORT_SHARE);
        if is_short && (self.waiting_in_engine > 0 || blocked.is_some()) {
            self.lacks_room_until = now + CALM_PERIOD;
        }
        self.usable_slots = self.slots_that_fit(now);
    }

    fn slots_that_fit(&self, now: Duration) -> u32 {
        let Some(cache) = self.cache else { return self.slots };
        if self.taken.slots == 0 {
            return if self.lacks_room(now) { self.usable_slots } else { self.slots };
        }
        let each = self.tokens_held(cache).max(1.0) / f64::from(self.taken.slots);
        let fitting = ((cache.room / each) as u32).clamp(1, self.slots);
        // A few requests look larger than they are, since they share their prefix with nobody.
        if self.lacks_room(now) { fitting } else { fitting.max(self.usable_slots) }
    }

    pub fn slots(&self) -> u32 {
        self.slots
    }

    pub fn usable_slots(&self) -> u32 {
        self.usable_slots.min(self.open_slots).max(self.running())
    }

    /// The slots of the requests that have been sent to the engine.
    pub fn taken(&self) -> u32 {
        self.taken.slots
    }

    /// Those of them that it runs.
    pub fn running(&self) -> u32 {
        (self.taken.slots - self.waiting_in_engine).min(self.slots)
    }

    /// Whether requests have lately waited for the KV cache, and not for a slot.
    pub fn lacks_room(&self, now: Duration) -> bool {
        now < self.lacks_room_until
    }

    /// Whether the next scrape may let a request start, or show that one has.
    pub fn is_tight(&self, now: Duration) -> bool {
        self.last_waiting > 0 || self.lacks_room(now)
    }
}
