//! An answer as a list of blocks, each of which opens, grows and closes. Responses and Messages both have this form.

use crate::answer::{FinishReason, Part};

use super::Piece;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Thought,
    Text,
    Call { id: String, name: String },
}

pub struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
}

/// Each has the block's place in the list.
pub enum Change {
    Opened(usize),
    Grew(usize, String),
    Closed(usize),
}

#[derive(Default)]
pub struct Blocks {
    pub list: Vec<Block>,
    pub reason: Option<FinishReason>,
    /// Those that a stream has not yet told.
    pub changes: Vec<Change>,
}

impl Blocks {
    pub fn add(&mut self, piece: Piece) {
        for part in piece.parts {
            match part {
                Part::Thought(text) => self.extend(Kind::Thought, text),
                Part::Text(text) => self.extend(Kind::Text, text),
                Part::Call { id, name } => self.open(Kind::Call { id, name }),
                Part::Arguments(text) => self.grow(text),
            }
        }
        self.reason = piece.reason;
        if self.reason.is_some() {
            if self.list.is_empty() {
                self.open(Kind::Text);
            }
            self.changes.push(Change::Closed(self.list.len() - 1));
        }
    }

    fn extend(&mut self, kind: Kind, text: String) {
        if self.list.last().is_none_or(|last| last.kind != kind) {
            self.open(kind);
        }
        self.grow(text);
    }

    fn open(&mut self, kind: Kind) {
        self.changes.extend(self.list.len().checked_sub(1).map(Change::Closed));
        self.changes.push(Change::Opened(self.list.len()));
        self.list.push(Block { kind, text: String::new() });
    }

    fn grow(&mut self, text: String) {
        if let Some(last) = self.list.last_mut() {
            last.text += &text;
            self.changes.push(Change::Grew(self.list.len() - 1, text));
        }
    }
}
