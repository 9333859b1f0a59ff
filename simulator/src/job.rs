//! What a modelled replica works on.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    /// By its index in the trace.
    Request(usize),
    /// One of the endless backlog, by its id at the gateway.
    Flex(u64),
}

impl Job {
    pub fn is_flex(self) -> bool {
        matches!(self, Self::Flex(_))
    }

    /// Unique among jobs of both kinds.
    pub fn id(self) -> u64 {
        match self {
            Self::Request(index) => index as u64 * 2,
            Self::Flex(id) => id * 2 + 1,
        }
    }
}
