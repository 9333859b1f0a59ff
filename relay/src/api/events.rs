//! Cuts a stream of server-sent events into whole events, however the network cut it.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::{Bytes, BytesMut};
use memchr::memmem::Finder;

use super::answer::Reading;
use super::errors::ErrorKind;
use super::format::Format;
use super::json::Edit;
use super::token_event::TokenEvent;

/// An event longer than this is passed on unread.
const MAX_EVENT_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub enum Event<'a> {
    Data(&'a Reading<'a>),
    Done,
}

pub struct EventFilter {
    pub format: &'static dyn Format,
    /// The start of an event whose end has not come.
    pending: BytesMut,
    hide_usage: bool,
    max_event_bytes: usize,
    usual: TokenEvent,
}

impl EventFilter {
    pub fn new(format: &'static dyn Format, hide_usage: bool) -> Self {
        Self {
            format,
            pending: BytesMut::new(),
            hide_usage,
            max_event_bytes: MAX_EVENT_BYTES,
            usual: TokenEvent::default(),
        }
    }

    /// For a proxy that need not read every event, and passes on longer ones in pieces.
    pub fn with_limit(format: &'static dyn Format, max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::new(format, false) }
    }

    /// Shows `observe` each event that `piece` completes, and returns the bytes to send on.
    /// `observe` may return the text to put in place of the event's `usage`.
    pub fn feed(&mut self, piece: Bytes, mut observe: impl FnMut(Event<'_>) -> Option<String>) -> Bytes {
        let whole = self.whole_events(piece);
        let mut edits = Vec::new();
        let mut start = 0;
        for end in event_ends(&whole, 0) {
            let event = std::mem::replace(&mut start, end)..end;
            let Some(data) = data_span(&whole, event.clone()) else { continue };
            let data = &whole[data];
            if data == b"[DONE]" {
                observe(Event::Done);
                continue;
            }
            if self.usual.matches(data) {
                observe(Event::Data(&Reading { choices: 1, outputs: 1, ..Reading::default() }));
                continue;
            }
            let reading = self.format.read(data);
            self.usual.learn(data, &reading);
            let new_usage = observe(Event::Data(&reading));
            if reading.is_last {
                observe(Event::Done);
            }
            match reading.usage {
                Some(_) if self.hide_usage && reading.choices == 0 => {
                    // Spare blank lines before it stay, since they may have been sent on already.
                    let length = whole[event.clone()].trim_ascii_start().len();
                    edits.push(Edit { span: event.end - length..event.end, text: "".into() });
                }
                Some((_, usage)) if self.hide_usage => edits.push(Edit::of_value(&whole, usage, "null")),
                Some((_, usage)) => edits.extend(new_usage.map(|text| Edit::of_value(&whole, usage, text))),
                None => {}
            }
        }
        edits.into_iter().rfold(whole, |text, edit| edit.apply(&text).into())
    }

    /// Whatever the engine left unfinished.
    pub fn rest(&mut self) -> Bytes {
        self.pending.split().freeze()
    }

    /// The events that `piece` completes, unread.
    pub fn whole_events(&mut self, piece: Bytes) -> Bytes {
        // The usual case, with no copy.
        if self.pending.is_empty() && piece.ends_with(b"\n\n") {
            return piece;
        }
        let searched = self.pending.len();
        self.pending.extend_from_slice(&piece);
        match event_ends(&self.pending, searched).last() {
            Some(end) => self.pending.split_to(end).freeze(),
            None if self.pending.len() > self.max_event_bytes => self.rest(),
            None => Bytes::new(),
        }
    }
}

/// The first error among whole events. Only those that might hold one are parsed, so a token costs next to nothing.
pub fn find_error(format: &'static dyn Format, events: &Bytes) -> Option<ErrorKind> {
    // Within an answer's text, the quotes would be escaped.
    static SIGN: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(br#""error""#));
    SIGN.find(events)?;
    let mut error = None;
    EventFilter::new(format, false).feed(events.clone(), |event| {
        if let Event::Data(reading) = event {
            error = error.or(reading.error);
        }
        None
    });
    error
}

/// The position after each blank line that ends at or after `from`.
fn event_ends(text: &[u8], from: usize) -> impl Iterator<Item = usize> {
    let line_ends = memchr::memchr_iter(b'\n', &text[from..]).map(move |position| from + position + 1);
    line_ends.filter(|&end| text[..end].ends_with(b"\n\n") || text[..end].ends_with(b"\n\r\n"))
}

/// The value of the event's first `data` line. Comments, which engines send as keep-alives, have none.
fn data_span(text: &[u8], event: Range<usize>) -> Option<Range<usize>> {
    let mut start = event.start;
    memchr::memchr_iter(b'\n', &text[event.clone()]).find_map(|position| {
        let end = event.start + position;
        let value = text[std::mem::replace(&mut start, end + 1)..end].strip_prefix(b"data:")?.trim_ascii_start();
        Some(end - value.len()..end - value.len() + value.trim_ascii_end().len())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::api::formats::chat::Chat;

    const CONTENT: &str = concat!(
        "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\"}}]}\n\n",
        ": keep-alive\n\n",
        "data: {\"choices\":[{\"delta\":{\"content\":\"naïve 🌊\"}}]}\r\n\r\n",
        "event: token\ndata:{\"choices\":[{\"delta\":{\"content\":\"\\n\\n\"},\"finish_reason\":\"stop\"}]}\n\n",
    );
    const USAGE: &str = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":5}}\n\n";
    const DONE: &str = "data: [DONE]\n\n";

    /// An event's outputs and its usage's generated tokens. `[DONE]` has none.
    type Counts = Option<(u32, Option<u32>)>;

    fn filter<'a>(hide_usage: bool, pieces: impl IntoIterator<Item = &'a [u8]>) -> (String, Vec<Counts>) {
        let (mut filter, mut sent, mut events) = (EventFilter::new(&Chat, hide_usage), Vec::new(), Vec::new());
        for piece in pieces {
            sent.extend(filter.feed(Bytes::copy_from_slice(piece), |event| {
                events.push(match event {
                    Event::Data(reading) => {
                        Some((reading.outputs, reading.usage.map(|(usage, _)| usage.generated_tokens)))
                    }
                    Event::Done => None,
                });
                None
            }));
        }
        sent.extend(filter.rest());
        (String::from_utf8(sent).unwrap(), events)
    }

    #[test]
    fn usage_beside_content_is_blanked_and_the_content_kept() {
        let event = "data: {\"choices\":[{\"text\":\"a\"}],\"usage\":{\"completion_tokens\":1}}\n\n";
        let expected = "data: {\"choices\":[{\"text\":\"a\"}],\"usage\":null}\n\n";
        assert_eq!(filter(true, [event.repeat(2).as_bytes()]).0, expected.repeat(2));
    }

    #[test]
    fn a_spare_blank_line_before_hidden_usage_stays_wherever_the_stream_is_cut() {
        for pieces in [[DONE, "\n", USAGE], [&format!("{DONE}\n"), "", USAGE]] {
            assert_eq!(filter(true, pieces.map(str::as_bytes)).0, format!("{DONE}\n"));
        }
    }

    #[test]
    fn an_error_is_found_among_events_and_the_word_in_an_answer_is_none() {
        let word = "data: {\"choices\":[{\"text\":\"error\"}]}\n\n";
        let error = "data: {\"error\": {\"code\": 500}}\n\n";
        assert_eq!(find_error(&Chat, &[CONTENT, word, DONE].concat().into()), None);
        assert_eq!(find_error(&Chat, &[CONTENT, error, DONE].concat().into()), Some(ErrorKind::Failed));
    }

    #[test]
    fn an_endless_event_is_passed_on_and_not_hoarded() {
        let mut filter = EventFilter::new(&Chat, true);
        let sent: usize =
            (0..5).map(|_| filter.feed(vec![b'x'; 1 << 20].into(), |_| panic!("no event ended")).len()).sum();
        assert_eq!(sent, 5 << 20);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn however_a_stream_is_cut_the_bytes_and_counts_are_the_same(
            hide_usage: bool,
            lengths in prop::collection::vec(0..40_usize, 0..100),
        ) {
            let stream = [CONTENT, USAGE, DONE].concat();
            let mut rest = stream.as_bytes();
            let mut pieces: Vec<_> = lengths.iter().filter_map(|&length| rest.split_off(..length)).collect();
            pieces.push(rest);
            let (sent, events) = filter(hide_usage, pieces);

            prop_assert_eq!(sent, if hide_usage { [CONTENT, DONE].concat() } else { stream.clone() });
            prop_assert_eq!(events, [Some((0, None)), Some((1, None)), Some((1, None)), Some((0, Some(5))), None]);
        }
    }
}
