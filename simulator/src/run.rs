//! Runs one service that may have all the replicas that it asks for.

use crate::contender::Contender;
use crate::outcome::Outcome;
use crate::service::{Service, Span};
use crate::setting::Setting;
use crate::trace::{Arrival, span_seconds};

/// Replays the whole trace under one contender.
pub fn run(trace: &[Arrival], setting: &Setting, contender: Contender) -> Outcome {
    run_unless(trace, setting, contender, |_, _| false).unwrap_or_default()
}

/// Like [`run`], but stops as soon as `is_hopeless`, given the least cost and the best attainment still possible.
pub fn run_unless(
    trace: &[Arrival],
    setting: &Setting,
    contender: Contender,
    mut is_hopeless: impl FnMut(f64, f64) -> bool,
) -> Option<Outcome> {
    let span = Span { from: setting.unscored_seconds(trace), to: span_seconds(trace) };
    let mut service = Service::new(trace, setting, contender, span);
    service.start();
    service.allowed = u32::MAX;
    while !service.is_over() {
        service.run_second();
        let (cost, attainment) = service.so_far();
        if is_hopeless(cost, attainment) {
            return None;
        }
        let decision = service.decide();
        service.set_count(&decision);
    }
    Some(service.finish())
}
