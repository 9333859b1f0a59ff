//! Lanes copied to host memory: prefixes that left the pool, and swapped requests.

use std::collections::VecDeque;
use std::rc::Rc;

use super::pool::common_prefix;
use crate::vocabulary::Token;

/// Each lookup reads them all.
const MAX_ENTRIES: usize = 1024;

/// It is never dropped while anyone else holds it, which is how a swapped request keeps its own.
pub struct Stored<State> {
    pub tokens: Vec<Token>,
    pub state: State,
    /// Whether other requests may find it.
    pub is_shared: bool,
    bytes: usize,
}

pub struct Host<State> {
    /// Least recently used first.
    entries: VecDeque<Rc<Stored<State>>>,
    capacity: usize,
    used: usize,
}

impl<State> Host<State> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: VecDeque::new(), capacity, used: 0 }
    }

    pub fn used_bytes(&self) -> usize {
        self.used
    }

    /// Whether it could take so much, by dropping all that it may.
    pub fn can_take(&self, bytes: usize) -> bool {
        let held = self.entries.iter().filter(|entry| is_held(entry));
        held.map(|entry| entry.bytes).sum::<usize>() + bytes <= self.capacity
    }

    /// Each entry, with how much it shares with `tokens`.
    pub fn matches(&self, tokens: &[Token]) -> impl Iterator<Item = (&Rc<Stored<State>>, usize)> {
        self.entries.iter().map(|entry| (entry, common_prefix(&entry.tokens, tokens)))
    }

    pub fn touch(&mut self, used: &Rc<Stored<State>>) {
        self.entries.retain(|entry| !Rc::ptr_eq(entry, used));
        self.entries.push_back(used.clone());
    }

    /// The entry that now holds these tokens, if there is room for one.
    pub fn keep(
        &mut self,
        tokens: &[Token],
        is_shared: bool,
        bytes: usize,
        save: impl FnOnce() -> anyhow::Result<State>,
    ) -> anyhow::Result<Option<Rc<Stored<State>>>> {
        if let Some(same) =
            self.entries.iter().find(|entry| entry.is_shared == is_shared && entry.tokens == tokens).cloned()
        {
            self.touch(&same);
            return Ok(Some(same));
        } else if !self.can_take(bytes) {
            return Ok(None);
        }
        // What nobody can ask for any more, or an earlier turn of the same conversation.
        while self.drop_first(|entry| !entry.is_shared || is_shared && tokens.starts_with(&entry.tokens)) {}
        while (self.used + bytes > self.capacity || self.entries.len() >= MAX_ENTRIES) && self.drop_first(|_| true) {}
        let entry = Rc::new(Stored { tokens: tokens.to_vec(), state: save()?, is_shared, bytes });
        self.used += bytes;
        self.entries.push_back(entry.clone());
        Ok(Some(entry))
    }

    fn drop_first(&mut self, is_unwanted: impl Fn(&Stored<State>) -> bool) -> bool {
        let position = self.entries.iter().position(|entry| !is_held(entry) && is_unwanted(entry));
        let dropped = position.and_then(|position| self.entries.remove(position));
        dropped.inspect(|entry| self.used -= entry.bytes).is_some()
    }
}

fn is_held<State>(entry: &Rc<Stored<State>>) -> bool {
    Rc::strong_count(entry) > 1
}
