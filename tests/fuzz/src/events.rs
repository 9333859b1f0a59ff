//! An engine's event stream gives the same bytes and the same counts, however the network cuts it.

use bytes::Bytes;
use weir_relay::api::answer;
use weir_relay::api::events::{Event, EventFilter, find_error};

#[derive(Debug, Default, PartialEq)]
struct Relayed {
    sent: Vec<u8>,
    readings: Vec<String>,
}

pub fn check(stream: &[u8]) -> bool {
    let whole = relay(stream, usize::MAX, false);
    assert_eq!(whole.sent, stream);
    let piece_bytes = 1 + usize::from(stream.last().copied().unwrap_or(0)) % 64;
    assert_eq!(relay(stream, piece_bytes, false), whole);

    assert_eq!(read_apart(stream), whole.readings);

    let hidden = relay(stream, usize::MAX, true);
    assert_eq!(hidden.readings, whole.readings);
    assert_eq!(relay(stream, piece_bytes, true), hidden);
    EventFilter::new(false).feed(hidden.sent.into(), |event| {
        assert!(!matches!(event, Event::Data(reading) if reading.usage.is_some()), "usage was not hidden");
        None
    });

    find_error(&Bytes::copy_from_slice(stream));
    answer::read_piece(stream);
    !whole.readings.is_empty()
}

fn relay(stream: &[u8], piece_bytes: usize, hide_usage: bool) -> Relayed {
    let mut filter = EventFilter::new(hide_usage);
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
fn read_apart(stream: &[u8]) -> Vec<String> {
    let mut cutter = EventFilter::new(false);
    let events = stream.iter().map(|&byte| cutter.whole_events(vec![byte].into())).filter(|event| !event.is_empty());
    events.flat_map(|event| relay(&event, usize::MAX, false).readings).collect()
}

fn describe(event: &Event<'_>) -> String {
    let Event::Data(reading) = event else { return "done".into() };
    let prefill = reading.timings.map(|timings| timings.prefill());
    format!("{:?}", (reading.choices, reading.outputs, reading.outcome, reading.error, reading.usage, prefill))
}
