//! What a replica can spare for flex requests. Gateways and sidecars go by the same rules.

/// An ordinary request that finds more than this of a flex prompt unread takes that request's place.
pub const TOLERATED_SECONDS: f64 = 0.25;
/// One slot in so many stays free, so that most ordinary requests start without undoing any work.
const SLOTS_PER_FREE_ONE: u32 = 8;

/// Whether a flex request may start on a replica that has `taken` of its slots in use, and this much prefill ahead.
pub fn has_room(slots: u32, taken: u32, seconds_ahead: f64) -> bool {
    taken == 0 || (taken < slots - slots / SLOTS_PER_FREE_ONE && seconds_ahead < 0.05)
}
