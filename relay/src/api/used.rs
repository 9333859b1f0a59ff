//! The comment in which a sidecar tells a gateway what a stream has used.

use std::sync::LazyLock;

use bytes::Bytes;
use memchr::memmem::Finder;
use weir_protocol::offer::{USED_COMMENT, Used};

/// Whole `events`, after the comment.
pub fn prepend(used: Used, events: &[u8]) -> Bytes {
    let mut text = Vec::with_capacity(events.len() + 96);
    text.extend_from_slice(USED_COMMENT.as_bytes());
    // Writing numbers to memory cannot fail.
    let _ = serde_json::to_writer(&mut text, &used);
    text.extend_from_slice(b"\n\n");
    text.extend_from_slice(events);
    text.into()
}

/// Takes the comment out of whole `events`.
pub fn take(events: &mut Bytes) -> Option<Used> {
    static COMMENT: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(USED_COMMENT));
    // An answer's text may have the same words, but never a bare line end before them.
    let start = COMMENT.find_iter(events).find(|&start| start == 0 || events[start - 1] == b'\n')?;
    let end = start + memchr::memchr(b'\n', &events[start..])?;
    let used = serde_json::from_slice(&events[start + USED_COMMENT.len()..end]).ok()?;
    let rest = events.slice((end + 2).min(events.len())..);
    *events = if start == 0 { rest } else { [&events[..start], &rest[..]].concat().into() };
    Some(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_comment_is_taken_out_wherever_it_stands_and_the_same_words_in_an_answer_stay() {
        let used = Used { prompt: 6, cached: 1, generated: 2 };
        let quoting = format!("data: \"{USED_COMMENT}{{}}\"\n\n");
        for before in ["", &quoting] {
            let mut events = [before.as_bytes(), &prepend(used, b"data: [DONE]\n\n")].concat().into();
            assert_eq!(take(&mut events), Some(used));
            assert_eq!(take(&mut events), None);
            assert_eq!(events, format!("{before}data: [DONE]\n\n"));
        }
    }
}
