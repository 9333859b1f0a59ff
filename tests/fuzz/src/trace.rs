//! A trace that is accepted has requests in order of time, from 0.

use weir_cli::trace;

pub fn check(file: &[u8]) -> bool {
    let Ok(trace) = trace::parse(file) else { return false };
    let times: Vec<_> = trace.arrivals.iter().map(|arrival| arrival.seconds).collect();
    assert!(times[0] == 0.0 && times.is_sorted() && times.iter().all(|time| time.is_finite()), "{times:?}");
    assert_eq!(trace.blocks.len(), times.len());
    true
}
