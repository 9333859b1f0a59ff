//! Which of the gateways' offers a pod refuses.

use std::time::Duration;

use weir_protocol::offer::{Refusal, Terms, millis};

use super::Ledger;

/// Offers may wait beyond the queue's limit, so that direct requests cannot crowd them out. A gateway has only a few.
const EXTRA_QUEUE_FOR_OFFERS: u32 = 64;
/// A gateway knows only of the slots that its own requests free, and would fill them with late ones while another
/// gateway's are still on time. So one slot in so many is kept from those that give way.
const SLOTS_PER_KEPT_SLOT: u32 = 16;
/// Time for a refused offer to come back, once the pod is ready for it.
const COMEBACK: Duration = Duration::from_millis(150);

impl<Waker> Ledger<Waker> {
    /// `waits` says that the request could not start now.
    pub(super) fn judge_offer(&mut self, now: Duration, terms: Terms, waits: bool) -> Option<Refusal> {
        let refusal = self.refusal_of(now, terms, waits);
        if !terms.gives_way {
            let back_at = || now + Duration::from_secs_f64(self.meter.seconds_ahead(now)) + COMEBACK;
            self.wanted_until = refusal.map_or(Duration::ZERO, |_| back_at());
        }
        refusal
    }

    fn refusal_of(&self, now: Duration, terms: Terms, waits: bool) -> Option<Refusal> {
        // A gateway then makes patient offers only when no other pod has room.
        if self.silent && !terms.patient {
            return Some(Refusal::Full);
        }
        if terms.gives_way && self.is_kept_for_others(now, waits) {
            return Some(Refusal::Full);
        }
        if waits {
            let has_room = self.queued() < self.max_queue + EXTRA_QUEUE_FOR_OFFERS;
            return (!terms.patient || !has_room).then_some(Refusal::Full);
        }
        let ahead = millis(self.meter.seconds_ahead(now));
        (ahead > terms.most_ahead_millis?).then_some(Refusal::Busy(ahead))
    }

    fn is_kept_for_others(&self, now: Duration, waits: bool) -> bool {
        let slots = self.capacity.open_slots();
        let kept = slots / SLOTS_PER_KEPT_SLOT;
        let has_only_kept = kept > 0 && self.capacity.taken() - self.flex_slots + kept >= slots;
        has_only_kept || !waits && now < self.wanted_until
    }
}
