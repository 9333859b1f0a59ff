//! The limit on the memory of request bodies that have not yet gone to the engine.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A permit for each byte.
pub struct BodyBudget(Semaphore);

impl BodyBudget {
    pub fn new(bytes: usize) -> Self {
        Self(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS)))
    }

    /// A reservation of no bytes yet.
    pub fn reservation(&self) -> Reservation<'_> {
        Reservation { budget: &self.0, held: None }
    }
}

/// One body's part of the budget. Dropping it gives the bytes back.
pub struct Reservation<'a> {
    budget: &'a Semaphore,
    held: Option<SemaphorePermit<'a>>,
}

impl Reservation<'_> {
    /// Takes more bytes, or returns false if the budget does not have them.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let Ok(bytes) = u32::try_from(bytes) else { return false };
        let Ok(more) = self.budget.try_acquire_many(bytes) else { return false };
        match &mut self.held {
            None => self.held = Some(more),
            Some(held) => held.merge(more),
        }
        true
    }
}
