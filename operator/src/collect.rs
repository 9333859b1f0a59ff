//! What the pods' load reports have said.

use std::collections::HashMap;
use std::time::Duration;

use weir_protocol::report::{LoadReport, Totals};

/// A report stands in for missed ones this long. After that the pod's load is unknown.
pub const FRESH_FOR: Duration = Duration::from_secs(4);

/// When each pod last reported, or was first asked to, and that report while it is fresh.
#[derive(Default)]
pub struct Reports(HashMap<String, (Duration, Option<LoadReport>)>);

impl Reports {
    /// Returns what the pods have counted since their previous reports, and whether that is all of it. The speed of a
    /// pod that `is_outdated` is left out.
    pub fn record(
        &mut self,
        now: Duration,
        polled: Vec<(String, Option<LoadReport>)>,
        is_outdated: impl Fn(&str) -> bool,
    ) -> (Totals, bool) {
        let (mut before, mut flow, mut is_whole) = (std::mem::take(&mut self.0), Totals::default(), true);
        for (pod, report) in polled {
            let (heard, previous) = before.remove(&pod).unwrap_or((now, None));
            let is_recent = now < heard + FRESH_FOR;
            let previous = previous.filter(|_| is_recent);
            let counted = match (&report, &previous) {
                (Some(report), Some(previous)) if previous.boot_id == report.boot_id => {
                    report.totals.since(previous.totals)
                }
                (Some(restarted), Some(_)) => restarted.totals,
                // A first report's totals cover an unknown time, and would look like a burst.
                _ => Totals::default(),
            };
            flow = flow.plus(if is_outdated(&pod) { counted.without_measurements() } else { counted });
            is_whole &= is_recent || report.is_none();
            self.0.insert(pod, if report.is_some() { (now, report) } else { (heard, previous) });
        }
        (flow, is_whole)
    }

    pub fn get(&self, pod: &str) -> Option<&LoadReport> {
        self.0.get(pod)?.1.as_ref()
    }

    pub fn age(&self, pod: &str, now: Duration) -> Option<Duration> {
        self.0.get(pod).map(|(heard, _)| now.saturating_sub(*heard))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::report;

    #[test]
    fn a_missed_report_loses_nothing_and_neither_a_restart_nor_a_long_gap_invents_load() {
        let mut reports = Reports::default();
        let steps = [(0, "a", 500), (1, "a", 510), (3, "a", 540), (4, "b", 7), (60, "b", 9000), (61, "b", 1)];
        let flows = steps.map(|(second, boot_id, generated_tokens)| {
            let totals = Totals { generated_tokens, ..Totals::default() };
            let report = LoadReport { boot_id: boot_id.into(), totals, ..report(0) };
            let (flow, is_whole) =
                reports.record(Duration::from_secs(second), vec![("pod".into(), Some(report))], |_| false);
            is_whole.then_some(flow.generated_tokens)
        });
        assert_eq!(flows, [Some(0), Some(10), Some(30), Some(7), None, Some(0)]);
        let later = Duration::from_secs(65);
        reports.record(later, vec![("pod".into(), None)], |_| false);
        assert_eq!((reports.get("pod"), reports.age("pod", later)), (None, Some(Duration::from_secs(4))));
    }
}
