//! What the page shows of one service.

use serde::Serialize;
use weir_crds::{Load, PodStatus};
use weir_protocol::health::{Level, Reason};

use super::chart::{self, Chart};
use crate::model::snapshot::Metric;
use crate::serve::history::History;
use crate::serve::snapshots::Posted;

#[derive(Serialize)]
pub struct Card<'a> {
    key: String,
    level: Level,
    reason: String,
    message: &'a str,
    /// Names, and values where they are known.
    figures: [(&'static str, Option<String>); 9],
    charts: [Chart; 3],
    /// Newest first.
    decisions: Vec<Mark>,
    pods: &'a [PodStatus],
}

#[derive(Serialize)]
struct Mark {
    x: i64,
    time: String,
    from: i32,
    to: i32,
    why: String,
}

pub fn key(posted: &Posted) -> String {
    format!("{}/{}", posted.snapshot.namespace, posted.snapshot.service.name)
}

/// What is no longer known is not OK.
pub fn level(posted: &Posted) -> Level {
    let level = posted.snapshot.status.health.unwrap_or(Level::Warning);
    if posted.is_fresh() { level } else { level.max(Level::Warning) }
}

pub fn card<'a>(posted: &'a Posted, history: &History, now: i64) -> Card<'a> {
    let (status, is_fresh) = (&posted.snapshot.status, posted.is_fresh());
    let load = |figure: fn(&Load) -> Option<f64>, unit: &str| Some(format!("{}{unit}", figure(status.load.as_ref()?)?));
    let percent = |metric| posted.snapshot.service.value(metric).map(|share| format!("{:.0}%", share * 100.0));
    let offline =
        status.replicas.max(status.desired_replicas).zip(status.ready_replicas).map(|(all, ready)| all - ready);
    let figures = [
        ("Online", status.ready_replicas.map(|count| count.to_string())),
        ("Offline", offline.map(|count| count.to_string())),
        ("Queue", load(|load| Some(load.queue_depth as f64), "")),
        ("Tokens/s", load(|load| Some(load.tokens_per_second), "")),
        ("Mean generation", load(|load| load.mean_generation_seconds, " s")),
        ("Mean output", load(|load| load.mean_output_tokens, " tokens")),
        ("Expected wait", load(|load| load.expected_wait_seconds, " s")),
        ("CPU", percent(Metric::CpuUtilization)),
        ("GPU", percent(Metric::GpuUtilization)),
    ];
    let (reason, message) = match is_fresh {
        true => (status.reason.clone().unwrap_or_default(), status.message.as_deref().unwrap_or_default()),
        false => (Reason::StaleData.to_string(), "The operator is behind with this service. See its log."),
    };
    let marks = history.decisions.iter().rev().map(|decision| Mark {
        x: chart::place(decision.time.0.as_second(), now).max(0),
        time: decision.time.0.strftime("%H:%M:%S").to_string(),
        from: decision.from,
        to: decision.to,
        why: decision.why.clone(),
    });
    Card {
        key: key(posted),
        level: level(posted),
        reason,
        message,
        figures: figures.map(|(name, value)| (name, value.filter(|_| is_fresh))),
        charts: chart::charts(history, now),
        decisions: marks.collect(),
        pods: if is_fresh { &status.pods } else { &[] },
    }
}
