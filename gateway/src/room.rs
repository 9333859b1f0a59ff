//! The memory for waiting requests. A share may grow only while it is smaller than what is free, so floods leave room
//! for a service that holds little.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub struct Room {
    bytes: usize,
    used: AtomicUsize,
}

pub struct Share {
    room: Arc<Room>,
    used: AtomicUsize,
}

/// One request's part of a share, until it is dropped.
pub struct Held {
    share: Arc<Share>,
    bytes: usize,
}

impl Room {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, used: AtomicUsize::new(0) })
    }

    pub fn share(self: &Arc<Self>) -> Arc<Share> {
        Arc::new(Share { room: self.clone(), used: AtomicUsize::new(0) })
    }
}

impl Share {
    pub fn nothing(self: &Arc<Self>) -> Held {
        Held { share: self.clone(), bytes: 0 }
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
        self.room.used.fetch_sub(bytes, Relaxed);
    }
}

impl Held {
    /// Returns whether it could.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let Share { room, used } = &*self.share;
        let (own, all) = (used.fetch_add(bytes, Relaxed) + bytes, room.used.fetch_add(bytes, Relaxed) + bytes);
        let fits = own <= room.bytes.saturating_sub(all);
        if fits {
            self.bytes += bytes;
        } else {
            self.share.give_back(bytes);
        }
        fits
    }

    pub fn move_to(self, share: &Arc<Share>) -> Option<Self> {
        let bytes = self.bytes;
        drop(self);
        let mut moved = share.nothing();
        moved.grow(bytes).then_some(moved)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.share.give_back(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_flood_gets_half_of_what_is_left_and_gives_it_back() {
        let room = Room::new(800);
        let flood = || {
            let mut held = room.share().nothing();
            (0..999).for_each(|_| _ = held.grow(1));
            held
        };
        assert_eq!([flood(), flood(), flood()].map(|held| held.bytes), [400, 200, 100]);
        assert_eq!(flood().move_to(&room.share()).map(|held| held.bytes), Some(400));
        assert_eq!(room.used.load(Relaxed), 0);
    }
}
