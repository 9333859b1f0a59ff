//! A load report that is accepted survives being written again, and leads to a count within the limits.

use std::time::Duration;

use weir_protocol::report::LoadReport;
use weir_scaler::{Autoscaler, Observation, Policy, Target};

const POLICY: Policy = Policy {
    min_replicas: 1,
    max_replicas: 8,
    target: Target::DEFAULT,
    scale_down_delay: None,
    idle_timeout: Duration::from_secs(300),
    headroom: None,
};

/// Each line is one second's report.
pub fn check(lines: &[u8]) -> bool {
    let reports = lines.split(|&byte| byte == b'\n').filter_map(|line| LoadReport::parse(line).ok());
    let mut autoscaler = Autoscaler::default();
    let mut previous: Option<LoadReport> = None;
    let mut count = 1;
    for (second, report) in (1..).zip(reports) {
        let written_again = LoadReport::parse(&serde_json::to_vec(&report).unwrap()).unwrap();
        assert_eq!(written_again.in_flight(), report.in_flight());
        let observation = Observation {
            at: Duration::from_secs(second),
            serving: 1,
            slots_per_replica: report.slots,
            running: report.running,
            queued: report.queued,
            flow: report.totals.since(previous.map(|previous| previous.totals).unwrap_or_default()),
            complete: true,
            ..Observation::default()
        };
        count = autoscaler.decide(&observation, &POLICY, count).replicas;
        assert!((1..=8).contains(&count));
        let shares = report.resources.as_ref().map(|it| [it.cpu_utilization(), it.memory_utilization()]);
        let shown = format!("{:?} {:?} {shares:?}", autoscaler.learned(), autoscaler.attainment());
        assert!(!shown.contains("NaN") && !shown.contains("inf"), "{shown}");
        previous = Some(report);
    }
    previous.is_some()
}
