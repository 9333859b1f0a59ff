//! Knows a stream's usual event without parsing it. Engines send the same text around every token.

use super::answer::Reading;
use super::json;

/// A longer one, as with log-probabilities, does not come again.
const MAX_BYTES: usize = 1024;

/// The latest event that held only text, without that text.
#[derive(Default)]
pub struct TokenEvent {
    around: Vec<u8>,
    /// Where the text was.
    gap: usize,
}

impl TokenEvent {
    /// `reading` is what `data` says.
    pub fn learn(&mut self, data: &[u8], reading: &Reading<'_>) {
        let Some(text) = reading.lone_text.filter(|_| data.len() <= MAX_BYTES) else { return };
        let quoted = json::span(data, text);
        self.gap = quoted.start + 1;
        self.around.clear();
        self.around.extend_from_slice(&data[..self.gap]);
        self.around.extend_from_slice(&data[quoted.end - 1..]);
    }

    /// Whether `data` is the same event with other text, and so one more output.
    pub fn matches(&self, data: &[u8]) -> bool {
        let (before, after) = self.around.split_at(self.gap);
        let Some(text) = data.strip_prefix(before).and_then(|rest| rest.strip_suffix(after)) else { return false };
        let is_plain = text.iter().all(|byte| !matches!(byte, ..b' ' | b'"' | b'\\'));
        self.gap > 0 && !text.is_empty() && is_plain && str::from_utf8(text).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::choices;

    #[test]
    fn only_other_plain_text_in_the_same_event_matches() {
        let event = |text: &str| format!(r#"{{"choices":[{{"delta":{{"content":"{text}"}},"finish_reason":null}}]}}"#);
        let matches_after = |first: String, next: String| {
            let mut usual = TokenEvent::default();
            usual.learn(first.as_bytes(), &choices::read(&first));
            usual.matches(next.as_bytes())
        };
        assert!(matches_after(event(r"a\n"), event(" naïve")));
        for text in ["", r#"a"},"finish_reason":"stop","x":{"y":"b"#, "a\\"] {
            assert!(!matches_after(event("a"), event(text)), "{text}");
        }
        let last = event("a").replace("null", r#""stop""#);
        assert!(!matches_after(last.clone(), last) && !matches_after(event(""), "word".into()));
    }
}
