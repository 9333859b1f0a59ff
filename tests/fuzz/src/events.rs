//! An engine's event stream gives the same bytes and the same counts, however the network cuts it.

use bytes::Bytes;
use weir_relay::api::events::{Event, EventFilter, find_error};
use weir_relay::api::format::Format;
use weir_relay::api::formats::FORMATS;

#[derive(Debug, Default, PartialEq)]
struct Relayed {
    sent: Vec<u8>,
    readings: Vec<String>,
}

pub fn check(stream: &[u8]) -> bool {
    FORMATS.iter().filter(|&&format| check_as(format, stream)).count() > 0
}

fn check_as(format: &'static dyn Format, stream: &[u8]) -> bool {
    let whole = relay(format, stream, usize::MAX, false);
    assert_eq!(whole.sent, stream);
    let piece_bytes = 1 + usize::from(stream.last().copied().unwrap_or(0)) % 64;
    assert_eq!(relay(format, stream, piece_bytes, false), whole);

    assert_eq!(read_apart(format, stream), whole.readings);

    let hidden = relay(format, stream, usize::MAX, true);
    assert_eq!(hidden.readings, whole.readings);
    assert_eq!(relay(format, stream, piece_bytes, true), hidden);
    EventFilter::new(format, false).feed(hidden.sent.into(), |event| {
        assert!(!matches!(event, Event::Data(reading) if reading.usage.is_some()), "usage was not hidden");
        None
    });

    find_error(format, &Bytes::copy_from_slice(stream));
    format.read_piece(stream);
    !whole.readings.is_empty()
}

fn relay(format: &'static dyn Format, stream: &[u8], piece_bytes: usize, hide_usage: bool) -> Relayed {
    let mut filter = EventFilter::new(format, hide_usage);
    let mut relayed = Relayed::default();
    for piece in stream.chunks(piece_bytes) {
        let sent = filter.feed(Bytes::copy_from_slice(piece), |event| {
            relayed.readings.push(describe(&event));
            None
        });
        relayed.sent.extend(sent);
    }
    relayed.sent.extend(filter.rest());
    relayed
}

/// Each event by a new filter, which has no earlier event to take it for.
fn read_apart(format: &'static dyn Format, stream: &[u8]) -> Vec<String> {
    let mut cutter = EventFilter::new(format, false);
    let events = stream.iter().map(|&byte| cutter.whole_events(vec![byte].into())).filter(|event| !event.is_empty());
    events.flat_map(|event| relay(format, &event, usize::MAX, false).readings).collect()
}

fn describe(event: &Event<'_>) -> String {
    let Event::Data(reading) = event else { return "done".into() };
    let prefill = reading.timings.map(|timings| timings.prefill());
    format!("{:?}", (reading.choices, reading.outputs, reading.outcome, reading.error, reading.usage, prefill))
}
