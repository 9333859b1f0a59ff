//! Keeps a control token that is typed in a message as text. Otherwise the message could end its turn, and speak as
//! another role.

use std::collections::HashSet;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

/// A Unicode noncharacter. It spoils a control token's text on its way through a template, and is then taken out.
const BREAK: char = '\u{10FFFF}';

pub struct Controls {
    finder: AhoCorasick,
    /// What a control text begins with, short of all of it.
    beginnings: HashSet<String>,
    longest: usize,
}

/// Text, and the control texts on each side of it, by their place in the list.
#[derive(Debug, PartialEq)]
pub struct Span {
    pub after: Option<usize>,
    pub text: String,
    pub before: Option<usize>,
}

impl Controls {
    /// No text is empty.
    pub fn new(texts: &[String]) -> anyhow::Result<Self> {
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts)?;
        let beginnings = texts.iter().flat_map(|text| text.char_indices().skip(1).map(|(end, _)| text[..end].into()));
        Ok(Self { finder, beginnings: beginnings.collect(), longest: texts.iter().map(String::len).max().unwrap_or(0) })
    }

    pub fn escape(&self, text: &str) -> String {
        let mut escaped = String::new();
        let mut rest = text;
        while let Some(found) = self.finder.find(rest) {
            let (head, tail) = rest.split_at(rest.ceil_char_boundary(found.start() + 1));
            escaped += head;
            escaped.push(BREAK);
            rest = tail;
        }
        // A template may trim this text, and put it right before another that has the rest.
        let (kept, space) = rest.split_at(rest.trim_end().len());
        let last_characters = kept.char_indices().rev().take(self.longest);
        escaped += kept;
        if last_characters.into_iter().any(|(start, _)| self.beginnings.contains(&kept[start..])) {
            escaped.push(BREAK);
        }
        escaped + space
    }

    /// Escapes every string and key.
    pub fn escape_json(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.escape(text).into(),
            Value::Array(items) => items.iter().map(|item| self.escape_json(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| (self.escape(key), self.escape_json(field))).collect()
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => value.clone(),
        }
    }

    /// Cuts a prompt at the control texts that are not escaped.
    pub fn split(&self, prompt: &str) -> Vec<Span> {
        let mut spans = Vec::new();
        let (mut start, mut after) = (0, None);
        for found in self.finder.find_iter(prompt) {
            let before = Some(found.pattern().as_usize());
            spans.push(Span { after, text: unescape(&prompt[start..found.start()]), before });
            start = found.end();
            after = before;
        }
        spans.push(Span { after, text: unescape(&prompt[start..]), before: None });
        spans
    }
}

fn unescape(text: &str) -> String {
    text.replace(BREAK, "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_template_makes_control_tokens_and_the_text_stays_whole(parts in prop::collection::vec("[<é>#a ]{0,8}", 1..4)) {
            let controls = Controls::new(&["<é>".into(), "##".into(), "[end]".into()]).unwrap();
            let escaped: String = parts.iter().map(|part| controls.escape(part).trim().to_owned()).collect();
            let text = parts.iter().map(|part| part.trim()).collect();
            let expected = [Span { after: None, text, before: Some(2) }, Span { after: Some(2), text: "x".into(), before: None }];
            prop_assert_eq!(controls.split(&format!("{escaped}[end]x")), expected);
        }
    }
}
