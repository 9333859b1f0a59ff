//! The memory for waiting requests. A share may grow only while it is smaller than what is free, so floods leave memory
//! for a service that holds little.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that all waiting requests may take together.
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
}

/// The part of the budget that one group of requests takes.
pub struct Share {
    budget: Arc<MemoryBudget>,
    used: AtomicUsize,
}

/// One request's part of a share, until it is dropped.
pub struct Reservation {
    share: Arc<Share>,
    bytes: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn new_share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), used: AtomicUsize::new(0) })
    }
}

impl Share {
    fn release(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.budget.used.fetch_sub(bytes, Relaxed);
    }
}

impl Reservation {
    pub fn empty(share: &Arc<Share>) -> Self {
        Self { share: share.clone(), bytes: 0 }
    }

    /// Returns whether it could.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let budget = &self.share.budget;
        let used_by_share = self.share.used.fetch_add(bytes, Relaxed) + bytes;
        let used_by_all = budget.used.fetch_add(bytes, Relaxed) + bytes;
        let fits = used_by_share <= budget.limit.saturating_sub(used_by_all);
        if fits {
            self.bytes += bytes;
        } else {
            self.share.release(bytes);
        }
        fits
    }

    /// `None` if it does not fit there.
    pub fn move_to(self, share: &Arc<Share>) -> Option<Self> {
        let bytes = self.bytes;
        drop(self);
        let mut moved = Self::empty(share);
        moved.grow(bytes).then_some(moved)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.share.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flood_gets_half_of_what_is_left_and_gives_it_back() {
        let budget = MemoryBudget::new(800);
        let flood = || {
            let mut reservation = Reservation::empty(&budget.new_share());
            while reservation.grow(1) {}
            reservation
        };
        assert_eq!([flood(), flood(), flood()].map(|reservation| reservation.bytes), [400, 200, 100]);
        assert_eq!(flood().move_to(&budget.new_share()).map(|reservation| reservation.bytes), Some(400));
        assert_eq!(budget.used.load(Relaxed), 0);
    }
}
