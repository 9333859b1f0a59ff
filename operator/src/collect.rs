//! Polls the load reports of one service's pods.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Limited};
use weir_protocol::pod::{ADMIN_PORT, REPORT_ROUTE};
use weir_protocol::report::{self, LoadReport, Totals};

/// A pod that hangs holds back its own service's round by this much, and no other service's.
const POLL_TIMEOUT: Duration = Duration::from_millis(900);
const POLLS_AT_ONCE: usize = 128;
/// A report stands in for missed ones this long. After that the pod's load is unknown.
const FRESH_FOR: Duration = Duration::from_secs(4);

pub fn client() -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.timeout(POLL_TIMEOUT).pool_idle_timeout(FRESH_FOR).build()
}

/// The reports that came, by pod name.
pub async fn poll(client: &reqwest::Client, pods: Vec<(String, IpAddr)>) -> Vec<(String, LoadReport)> {
    let polls = stream::iter(pods).map(|(pod, ip)| async move {
        let report = read(client, SocketAddr::new(ip, ADMIN_PORT)).await;
        report.inspect_err(|error| tracing::debug!(pod, "no load report: {error:#}")).ok().map(|report| (pod, report))
    });
    polls.buffer_unordered(POLLS_AT_ONCE).filter_map(std::future::ready).collect().await
}

async fn read(client: &reqwest::Client, address: SocketAddr) -> anyhow::Result<LoadReport> {
    let response = client.get(format!("http://{address}{REPORT_ROUTE}")).send().await?.error_for_status()?;
    let body = Limited::new(reqwest::Body::from(response), report::MAX_BYTES).collect().await;
    Ok(LoadReport::parse(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?)
}

/// The newest fresh report of each pod, with the time it came.
#[derive(Default)]
pub struct Reports(HashMap<String, (Duration, LoadReport)>);

impl Reports {
    /// Returns what the pods have counted since their previous reports.
    pub fn record(&mut self, now: Duration, reports: Vec<(String, LoadReport)>) -> Totals {
        self.0.retain(|_, (received, _)| now < *received + FRESH_FOR);
        reports.into_iter().fold(Totals::default(), |flow, (pod, report)| {
            let counted = match self.get(&pod) {
                Some(previous) if previous.boot_id == report.boot_id => report.totals.since(previous.totals),
                Some(_restarted) => report.totals,
                // Its totals cover an unknown time, and would look like a burst.
                None => Totals::default(),
            };
            self.0.insert(pod, (now, report));
            flow.plus(counted)
        })
    }

    pub fn get(&self, pod: &str) -> Option<&LoadReport> {
        self.0.get(pod).map(|(_, report)| report)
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
            reports.record(Duration::from_secs(second), vec![("pod".into(), report)]).generated_tokens
        });
        assert_eq!(flows, [0, 10, 30, 7, 0, 0]);
        reports.record(Duration::from_secs(65), Vec::new());
        assert_eq!(reports.get("pod"), None);
    }
}
