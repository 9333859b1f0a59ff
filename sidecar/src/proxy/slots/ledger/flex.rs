//! Flex requests in the ledger. They never wait here, and give up their slots as soon as an ordinary request needs one.

use std::time::Duration;

use weir_protocol::offer::Refusal;

use super::{Admission, Arrival, Ledger, TaskId};
use crate::proxy::slots::capacity::Size;

impl<Waker> Ledger<Waker> {
    /// `stop` is dropped when the request has to make way.
    pub(super) fn arrive_flex(&mut self, now: Duration, arrival: Arrival, stop: impl FnOnce() -> Waker) -> Admission {
        let size = self.size_of(&arrival);
        let has_room = self.waiting.is_empty()
            && !self.silent
            && self.capacity.can_spare(size)
            && self.meter.has_room_for_flex(now, self.capacity.open_slots(), self.capacity.taken());
        if !has_room {
            return Admission::Refused(Refusal::Full);
        }
        let id = self.enter(now, arrival, size);
        self.flex.insert(id, stop());
        self.flex_slots += size.slots;
        self.start(now, id);
        Admission::Running(id)
    }

    /// Stops the flex requests that would keep an ordinary one of this size waiting. The newest have the least to lose.
    pub(super) fn make_way(&mut self, now: Duration, size: Size, waited: Duration) {
        while let Some(id) = self.meter.flex_in_the_way(now).filter(|id| self.flex.contains_key(id)) {
            self.stop_flex(now, id);
        }
        while !self.capacity.fits_whole(size, waited) && self.stop_newest_flex(now) {}
    }

    /// Returns whether there was one.
    pub(super) fn stop_newest_flex(&mut self, now: Duration) -> bool {
        let Some((&id, _)) = self.flex.last_key_value() else { return false };
        self.stop_flex(now, id);
        true
    }

    /// Its slots are free at once. Its task stays until it has left.
    pub fn stop_flex(&mut self, now: Duration, id: TaskId) {
        self.count_slot_time(now);
        let Some(task) = self.tasks.get_mut(&id).filter(|_| self.flex.remove(&id).is_some()) else { return };
        task.has_made_way = true;
        self.flex_slots -= task.size.slots;
        self.capacity.give_back_with_answer(task.size);
        if let Some(run) = task.run.take() {
            self.meter.end(now, &mut self.totals, run, None);
        }
    }

    pub fn has_made_way(&self, id: TaskId) -> bool {
        self.tasks.get(&id).is_some_and(|task| task.has_made_way)
    }
}
