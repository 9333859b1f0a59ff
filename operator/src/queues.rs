//! One service's queues at all the gateways, added up.

use weir_protocol::queues::QueueReport;
use weir_protocol::report::Totals;

use crate::gateways::View;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Queues {
    pub queued: u32,
    /// The most that any one gateway has had in flight lately, on pods or waiting.
    pub peak_in_flight: u32,
    pub refusing: bool,
    pub unverified: u32,
    /// A gateway that takes requests is not reporting.
    pub stale: bool,
}

/// Also returns what the gateways have counted since `before`.
pub fn add_up(view: &View, before: &View) -> (Queues, Totals) {
    let (mut queues, mut flow) = (Queues { stale: view.has_silent_gateway, ..Queues::default() }, Totals::default());
    for (boot_id, report) in &view.reports {
        queues.queued = queues.queued.saturating_add(report.queued);
        queues.unverified = queues.unverified.saturating_add(report.unverified);
        queues.peak_in_flight = queues.peak_in_flight.max(report.peak_in_flight);
        queues.refusing |= report.refusing;
        // A first report's counts cover an unknown time, and would look like a burst.
        flow = flow.plus(totals(report).since(totals(before.reports.get(boot_id).unwrap_or(report))));
    }
    (queues, flow)
}

fn totals(&QueueReport { arrived, arrived_bytes, refused, .. }: &QueueReport) -> Totals {
    Totals { arrived, arrived_bytes, refused, ..Totals::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_add_up_and_a_new_gateway_brings_no_burst() {
        let view = |reports: &[(&str, u64)]| View {
            reports: reports
                .iter()
                .map(|&(boot, arrived)| (boot.into(), QueueReport { queued: 2, arrived, ..Default::default() }))
                .collect(),
            has_silent_gateway: false,
        };
        let (queues, flow) = add_up(&view(&[("a", 15), ("c", 900)]), &view(&[("a", 10), ("b", 50)]));
        assert_eq!((queues.queued, flow.arrived), (4, 5));
    }
}
