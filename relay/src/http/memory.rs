//! A proxy's memory budget. All that clients can make it hold is reserved here first.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

/// The whole budget, or a part of another. What a part holds counts against every budget above it.
pub struct Budget {
    limit: Limit,
    used: AtomicUsize,
    parent: Option<Arc<Budget>>,
}

#[derive(Clone, Copy)]
enum Limit {
    Bytes(usize),
    /// What the parent still has free. So each flood takes half of what is left, and something always is.
    Free,
}

/// Bytes of a budget, until it is dropped.
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit: Limit::Bytes(bytes), used: AtomicUsize::new(0), parent: None })
    }

    /// A quarter of the container's limit is left for the program, short-lived copies and the allocator's waste.
    pub fn of_container(limit: usize) -> Arc<Self> {
        Self::new(limit / 4 * 3)
    }

    pub fn part(self: &Arc<Self>, bytes: usize) -> Arc<Self> {
        Arc::new(Self { limit: Limit::Bytes(bytes), used: AtomicUsize::new(0), parent: Some(self.clone()) })
    }

    /// A part for one of many tenants. It may grow only while it is smaller than what is free.
    pub fn fair_share(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { limit: Limit::Free, used: AtomicUsize::new(0), parent: Some(self.clone()) })
    }

    /// A reservation of no bytes yet.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    pub fn limit(&self) -> usize {
        match self.limit {
            Limit::Bytes(bytes) => bytes,
            Limit::Free => self.parent.as_ref().map_or(0, |parent| parent.free()),
        }
    }

    /// Whether this budget, or one above it, is more than three quarters full.
    pub fn is_tight(&self) -> bool {
        self.and_parents().any(|budget| budget.free() < budget.limit() / 4)
    }

    /// What is in use of the budget that this one is a part of.
    pub fn used_of_whole(&self) -> usize {
        self.and_parents().last().map_or(0, |whole| whole.used.load(Relaxed))
    }

    fn free(&self) -> usize {
        self.limit().saturating_sub(self.used.load(Relaxed))
    }

    fn and_parents(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |budget| budget.parent.as_deref())
    }
}

impl Reservation {
    /// Returns whether the budget had them.
    pub fn grow(&mut self, bytes: usize) -> bool {
        self.overdraw(bytes);
        let fits = self.budget.and_parents().all(|budget| budget.used.load(Relaxed) <= budget.limit());
        if !fits {
            self.shrink(bytes);
        }
        fits
    }

    /// Returns whether it now has at least this many.
    pub fn grow_to(&mut self, bytes: usize) -> bool {
        bytes <= self.bytes || self.grow(bytes - self.bytes)
    }

    /// Counts bytes that are in use already, whether or not the budget has them.
    pub fn overdraw(&mut self, bytes: usize) {
        self.bytes += bytes;
        for budget in self.budget.and_parents() {
            budget.used.fetch_add(bytes, Relaxed);
        }
    }

    /// `None` if it does not fit there.
    pub fn move_to(self, budget: &Arc<Budget>) -> Option<Self> {
        let bytes = self.bytes;
        drop(self);
        let mut moved = budget.reservation();
        moved.grow(bytes).then_some(moved)
    }

    /// The same bytes, which keep this reservation until the last slice of them has gone.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        if self.bytes == 0 { bytes } else { Bytes::from_owner(Reserved { bytes, _reservation: self }) }
    }

    fn shrink(&mut self, bytes: usize) {
        self.bytes -= bytes;
        for budget in self.budget.and_parents() {
            budget.used.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

struct Reserved {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for Reserved {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(budget: &Arc<Budget>) -> Reservation {
        let mut reservation = budget.reservation();
        while reservation.grow(1) {}
        reservation
    }

    #[test]
    fn each_flood_gets_half_of_what_is_left_and_gives_it_back() {
        let budget = Budget::new(800);
        assert_eq!([0; 3].map(|_| flood(&budget.fair_share())).map(|reservation| reservation.bytes), [400, 200, 100]);
        let moved = flood(&budget.fair_share()).move_to(&budget.fair_share());
        assert_eq!(moved.map(|reservation| reservation.bytes), Some(400));
        assert_eq!(budget.free(), 800);
    }

    #[test]
    fn parts_together_never_pass_the_whole_and_bytes_keep_their_reservation() {
        let budget = Budget::new(100);
        let [first, second] = [0; 2].map(|_| flood(&budget.part(70)));
        assert_eq!([first.bytes, second.bytes], [70, 30]);
        let slice = first.attach_to("text".into()).slice(1..);
        assert!(budget.part(70).is_tight());
        drop(slice);
        assert_eq!(budget.free(), 70);
    }
}
