//! How requests are divided between the two revisions of a rollout.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    #[default]
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Each side gets its part of the slots, and more while the other is busy. Left alone, a light load would stay
    /// with the pods that have its prompts cached, and the new ones could not be judged.
    BySlots,
    /// The new side gets this share of the conversations, however many pods it has.
    Percent(u32),
    /// The new side has been rolled back, and serves only while nothing else does.
    RolledBack,
}

/// What a request has drawn. A conversation's requests all have the same `conversation`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lot {
    /// `None` if it came before the split, or is of no conversation.
    pub conversation: Option<u16>,
    pub own: u16,
}

impl Split {
    /// `share_of_slots` is the new side's.
    pub(super) fn side_for(self, lot: Lot, share_of_slots: impl FnOnce() -> f64) -> Side {
        let (drawn, share) = match self {
            Self::BySlots => (lot.own, share_of_slots()),
            Self::Percent(percent) => (lot.conversation.unwrap_or(lot.own), f64::from(percent) / 100.0),
            Self::RolledBack => return Side::Old,
        };
        if f64::from(drawn) < share * 65_536.0 { Side::New } else { Side::Old }
    }
}
