//! The one form in which a model writes a tool call, and a reader that finds calls as the text streams in.

use crate::answer::Part;
use crate::markers::unambiguous_length;

pub const OPEN: &str = "<tool_call>";
pub const CLOSE: &str = "</tool_call>";
pub const BEFORE_NAME: &str = "\n{\"name\": \"";
pub const AFTER_NAME: &str = "\", \"arguments\": ";
pub const AFTER_ARGUMENTS: &str = "}\n</tool_call>";

/// Text comes first. After it, the reader goes back and forth between the last two.
#[derive(Clone, Copy)]
enum Place {
    Text,
    /// The start of an answer that is either all calls or all JSON, whose strings may hold anything.
    Undecided,
    Json,
    BeforeArguments,
    Arguments(Nesting),
}

/// The grammar has already made sure of the form, so this only has to find the ends.
pub struct CallReader {
    place: Place,
    unread: String,
    calls: usize,
}

impl CallReader {
    pub fn new(may_follow_text: bool) -> Self {
        Self { place: if may_follow_text { Place::Text } else { Place::Undecided }, unread: String::new(), calls: 0 }
    }

    pub fn has_calls(&self) -> bool {
        self.calls > 0
    }

    pub fn push(&mut self, text: &str) -> Vec<Part> {
        self.unread += text;
        let mut parts = Vec::new();
        while self.read_on(&mut parts) {}
        parts
    }

    /// Text that was withheld as it might have opened a call.
    pub fn finish(&mut self) -> Option<Part> {
        Part::text(std::mem::take(&mut self.unread)).filter(|_| matches!(self.place, Place::Text))
    }

    /// Whether it has come to a new place.
    fn read_on(&mut self, parts: &mut Vec<Part>) -> bool {
        match &mut self.place {
            Place::Undecided => {
                let Some(first) = self.unread.chars().next() else { return false };
                self.place = if OPEN.starts_with(first) { Place::BeforeArguments } else { Place::Json };
                true
            }
            Place::Json => {
                parts.extend(Part::text(std::mem::take(&mut self.unread)));
                false
            }
            Place::Text => {
                let opening = self.unread.find(OPEN);
                let end = opening.unwrap_or_else(|| unambiguous_length(&self.unread, &[OPEN]));
                parts.extend(Part::text(self.unread.drain(..end).collect()));
                opening.inspect(|_| self.place = Place::BeforeArguments).is_some()
            }
            Place::BeforeArguments => {
                let Some((head, rest)) = self.unread.split_once(AFTER_NAME) else { return false };
                let name = head.rsplit(BEFORE_NAME).next().unwrap_or_default().to_owned();
                parts.push(Part::Call { index: self.calls, name });
                (self.unread, self.place) = (rest.to_owned(), Place::Arguments(Nesting::default()));
                self.calls += 1;
                true
            }
            Place::Arguments(nesting) => {
                let last = self.unread.bytes().position(|byte| nesting.ends_with(byte));
                let text: String = self.unread.drain(..last.map_or(self.unread.len(), |last| last + 1)).collect();
                parts.extend((!text.is_empty()).then_some(Part::Arguments { index: self.calls - 1, text }));
                last.inspect(|_| self.place = Place::BeforeArguments).is_some()
            }
        }
    }
}

/// How far inside a JSON object the text is.
#[derive(Clone, Copy, Default)]
struct Nesting {
    depth: i32,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    fn ends_with(&mut self, byte: u8) -> bool {
        match (byte, self.in_string) {
            _ if self.escaped => self.escaped = false,
            (b'\\', true) => self.escaped = true,
            (b'"', _) => self.in_string = !self.in_string,
            (b'{', false) => self.depth += 1,
            (b'}', false) => self.depth -= 1,
            _ => {}
        }
        self.depth == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, piece_length: usize) -> Vec<String> {
        let mut reader = CallReader::new(!text.starts_with('{'));
        let mut parts: Vec<_> = text
            .as_bytes()
            .chunks(piece_length)
            .flat_map(|piece| reader.push(str::from_utf8(piece).unwrap()))
            .collect();
        parts.extend(reader.finish());
        let mut read = vec![String::new()];
        for part in parts {
            match part {
                Part::Text(text) => read[0] += &text,
                Part::Call { name, .. } => read.extend([name, String::new()]),
                Part::Arguments { index, text } => read[2 * index + 2] += &text,
            }
        }
        read
    }

    #[test]
    fn calls_are_found_however_the_text_is_cut_and_whatever_their_strings_hold() {
        let tricky = r#"{"a": {"name": "x", "arguments": 1}, "b": "}\"</tool_call>\\"}"#;
        let call = |name, arguments| format!("{OPEN}{BEFORE_NAME}{name}{AFTER_NAME}{arguments}{AFTER_ARGUMENTS}");
        let text = format!("a <tool b{}\n{}", call("first", tricky), call("second", "{}"));
        for piece_length in 1..=text.len() {
            assert_eq!(read(&text, piece_length), ["a <tool b", "first", tricky, "second", "{}"]);
        }
        assert_eq!(read("only <tool_", 3), ["only <tool_"]);
        assert_eq!(read(r#"{"a": "<tool_call>"}"#, 3), [r#"{"a": "<tool_call>"}"#]);
    }
}
