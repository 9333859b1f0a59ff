//! Follows an answer's tokens through its thoughts, to count them and to end them at a budget.

use crate::vocabulary::Token;

/// Text that ends thoughts, and its tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct EndTag {
    pub text: String,
    pub tokens: Vec<Token>,
}

/// Thoughts come first or not at all. The prompt may have opened them, or closed them too.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    /// They begin if the answer begins with this.
    MayStart(String),
    Thinking,
    /// They have ended, and the text has not begun.
    Bridge,
    #[default]
    Over,
}

#[derive(Clone, Default)]
pub struct Thoughts {
    phase: Phase,
    /// A budget ends thoughts with the first.
    ends: Vec<EndTag>,
    /// What may come between their end and the text.
    bridge: String,
    budget: Option<u32>,
    /// The latest text, in which a tag is looked for.
    recent: Vec<u8>,
    count: u32,
    /// The tokens of the end tag that the budget has forced so far.
    forced: usize,
}

impl Phase {
    /// Where `generation_prompt` leaves an answer.
    pub fn after(generation_prompt: &str, start: &str, ends: &[String]) -> Self {
        let start = start.trim();
        if start.is_empty() || ends.is_empty() {
            return Self::Over;
        }
        let last_end = ends.iter().filter_map(|end| generation_prompt.rfind(end.trim())).max();
        match (generation_prompt.rfind(start), last_end) {
            (None, None) => Self::MayStart(start.into()),
            (last_start, _) if last_start > last_end => Self::Thinking,
            _ => Self::Over,
        }
    }
}

impl Thoughts {
    pub fn new(phase: Phase, ends: Vec<EndTag>, bridge: String, budget: Option<u32>) -> Self {
        Self { phase, ends, bridge, budget, ..Self::default() }
    }

    pub fn are_open(&self) -> bool {
        self.phase == Phase::Thinking
    }

    pub fn are_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// With their tags.
    pub fn tokens(&self) -> u32 {
        if matches!(self.phase, Phase::MayStart(_)) { 0 } else { self.count }
    }

    /// The token that must come next, since the budget is spent.
    pub fn due_token(&self) -> Option<Token> {
        let is_spent = self.are_open() && self.budget.is_some_and(|budget| self.count >= budget);
        self.ends.first().filter(|_| is_spent)?.tokens.get(self.forced).copied()
    }

    /// Returns the tag if this token has ended the thoughts.
    pub fn accept(&mut self, token: Token, piece: &[u8]) -> Option<&EndTag> {
        if self.phase == Phase::Over {
            return None;
        }
        self.recent.extend_from_slice(piece);
        if self.phase == Phase::Bridge {
            if !self.bridge.as_bytes().starts_with(self.recent.trim_ascii_start()) {
                self.phase = Phase::Over;
            }
            return None;
        }
        self.forced += usize::from(self.due_token() == Some(token));
        self.count += 1;
        if let Phase::MayStart(start) = &self.phase {
            let text = self.recent.trim_ascii_start();
            if text.starts_with(start.as_bytes()) {
                self.phase = Phase::Thinking;
            } else if !start.as_bytes().starts_with(text) {
                *self = Self::default();
            }
            return None;
        }
        let found = self.ends.iter().find(|end| memchr::memmem::find(&self.recent, end.text.as_bytes()).is_some());
        if found.is_some() {
            self.phase = Phase::Bridge;
            self.recent.clear();
        }
        let longest = self.ends.iter().map(|end| end.text.len()).max().unwrap_or(0);
        self.recent.drain(..self.recent.len().saturating_sub(longest));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is written when the model would write `answer`, and how much of that is thoughts.
    fn follow(generation_prompt: &str, answer: &str, budget: Option<u32>) -> (String, u32) {
        let end = EndTag { text: "</t>".into(), tokens: "</t>".bytes().map(Token::from).collect() };
        let mut thoughts =
            Thoughts::new(Phase::after(generation_prompt, "<t>\n", &["</t>".into()]), vec![end], String::new(), budget);
        let write = |byte: u8| {
            let byte = thoughts.due_token().map_or(byte, |token| token as u8);
            thoughts.accept(byte.into(), &[byte]);
            byte as char
        };
        (answer.bytes().map(write).collect(), thoughts.tokens())
    }

    #[test]
    fn only_thoughts_that_begin_an_answer_are_counted() {
        for (generation_prompt, answer, expected) in [
            ("assistant", "\n<t>hm</t>Yes", 10),
            ("assistant<t>", "hm</t>Yes", 6),
            ("assistant<t>", "hm", 2),
            ("assistant<t></t>", "<t>hm</t>", 0),
            ("assistant</t>", "<t>hm</t>", 0),
            ("assistant", "<b>Write <t>", 0),
            ("assistant", "<t", 0),
        ] {
            assert_eq!(follow(generation_prompt, answer, None), (answer.into(), expected), "{generation_prompt}");
        }
    }

    #[test]
    fn the_text_begins_after_the_bridge() {
        let end = EndTag { text: "</t>".into(), tokens: Vec::new() };
        let mut thoughts = Thoughts::new(Phase::MayStart("<t>".into()), vec![end], "[final]".into(), None);
        let is_text = |&byte: &u8| {
            thoughts.accept(byte.into(), &[byte]);
            thoughts.are_over()
        };
        assert_eq!("<t>hm</t>\n[final]Yes".bytes().filter(is_text).collect::<Vec<_>>(), b"Yes");
    }

    #[test]
    fn a_budget_ends_thoughts_and_nothing_else() {
        assert_eq!(follow("<t>", "abcdefgh", Some(2)), ("ab</t>gh".into(), 6));
        assert_eq!(follow("", "<t>abcde", Some(0)), ("<t></t>e".into(), 7));
        assert_eq!(follow("", "abcdefgh", Some(0)), ("abcdefgh".into(), 0));
    }
}
