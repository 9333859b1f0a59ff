//! The load report: what a sidecar tells the operator each second.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::adapters::{AdapterReport, AdapterState, MAX_ADAPTERS};
use crate::delays::Delays;
use crate::evidence::Evidence;
use crate::health::Verdict;
use crate::resources::Resources;

/// Rises only when a field changes its meaning. Adding a field with a default needs no new version.
pub const VERSION: u32 = 1;
/// The operator reads no more than this of one report.
pub const MAX_BYTES: usize = 64 << 10;
/// An engine rejects a request within this time, if at all. Until then, a request with no answer is not yet demand.
pub const REJECTION_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadReport {
    pub version: u32,
    /// Changes when the sidecar restarts, and its totals with it.
    pub boot_id: String,
    pub verdict: Verdict,
    pub slots: u32,
    pub running: u32,
    pub queued: u32,
    /// The slots of flex requests, which are in none of the other counts of requests.
    #[serde(default)]
    pub flex: u32,
    /// Whether `slots` has been lowered to keep the time between tokens.
    #[serde(default)]
    pub is_paced: bool,
    /// The most requests in flight during the last calm period, so that a spike between two polls is seen.
    pub peak_in_flight: u32,
    /// Tokens generated in the last 10 s, per second.
    pub tokens_per_second: f64,
    pub totals: Totals,
    #[serde(default)]
    pub statistics: Statistics,
    /// Absent when there is no recent sample.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// The [id](crate::settings::id) of the settings in force, if they come from a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// One for each adapter of those settings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adapters: Vec<AdapterReport>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("the load report is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the load report has version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("the load report holds an impossible figure")]
    Impossible,
}

impl LoadReport {
    /// Reads a report from a pod, which may run anything.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReportError> {
        const MAX_REQUESTS: u32 = 1 << 20;
        let report: Self = serde_json::from_slice(bytes)?;
        if report.version != VERSION {
            return Err(ReportError::Version(report.version));
        }
        let counts = [report.slots, report.running, report.queued, report.flex, report.peak_in_flight];
        let possible = report.slots > 0
            && counts.iter().all(|&count| count <= MAX_REQUESTS)
            && report
                .statistics
                .figures()
                .chain([report.tokens_per_second])
                .all(|figure| (0.0..1e18).contains(&figure))
            && report.adapters.len() <= MAX_ADAPTERS
            && report.totals.evidence.is_possible()
            && report.resources.as_ref().is_none_or(Resources::is_possible);
        if possible { Ok(report) } else { Err(ReportError::Impossible) }
    }

    pub fn loaded_adapters(&self) -> impl Iterator<Item = &str> {
        self.adapters.iter().filter(|adapter| adapter.state == AdapterState::Loaded).map(|adapter| &*adapter.name)
    }

    pub fn failed_adapter(&self, name: &str) -> Option<&AdapterReport> {
        self.adapters.iter().find(|adapter| adapter.name == name && adapter.state == AdapterState::Failed)
    }

    pub fn in_flight(&self) -> u32 {
        self.running + self.queued
    }
}

/// Means over recent answers, leaving out failed and empty ones and those of probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Statistics {
    /// How long a request holds its slot.
    pub mean_generation_seconds: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    /// The pace of one answer after its first token.
    pub request_tokens_per_second: Option<f64>,
    pub prefill_tokens_per_second: Option<f64>,
    /// How long a request that came now would wait for a slot.
    pub expected_wait_seconds: Option<f64>,
}

impl Statistics {
    fn figures(self) -> impl Iterator<Item = f64> {
        let rates = [self.request_tokens_per_second, self.prefill_tokens_per_second];
        [self.mean_generation_seconds, self.mean_output_tokens, self.expected_wait_seconds]
            .into_iter()
            .chain(rates)
            .flatten()
    }
}

/// Counts since the sidecar started, so that a lost report loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Totals {
    /// Requests that came straight here, refused or not, and their bodies' size. A gateway counts those that it offers.
    /// Those that the engine has rejected, or [may be about to](REJECTION_TIME), are left out.
    pub arrived: u64,
    pub arrived_bytes: u64,
    /// Requests turned away by a full queue or a wait past its limit.
    pub refused: u64,
    /// Requests that the engine has failed.
    pub engine_failures: u64,
    /// Those of them that no gateway could send elsewhere, probes aside: direct requests, and streams that had begun.
    pub failed: u64,
    /// Requests that generated at least one token and have ended.
    pub answered: u64,
    pub prompt_tokens: u64,
    pub generated_tokens: u64,
    /// Time that requests have held slots, added over the slots.
    pub slot_micros: u64,
    /// The parts of `generated_tokens` and `slot_micros` that are of flex requests, and so are no demand.
    pub flex_tokens: u64,
    pub flex_slot_micros: u64,
    /// Time with every slot taken, up to the latest token.
    pub full_micros: u64,
    /// Tokens generated with every slot taken.
    pub full_tokens: u64,
    /// Streams that have sent their first token.
    pub first_tokens: u64,
    /// Time from arrival to the first token, added over those streams.
    pub first_token_micros: u64,
    /// Requests that ran to their end, probes aside, and their sizes.
    pub measured: u64,
    pub measured_bytes: u64,
    pub measured_prompt_tokens: u64,
    pub measured_output_tokens: u64,
    pub evidence: Evidence,
    pub delays: Delays,
}

impl Totals {
    /// What was counted after `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub, |later, earlier| (later - earlier).max(0.0))
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add, f64::add)
    }

    #[must_use]
    pub fn without_measurements(self) -> Self {
        let evidence = Evidence::default();
        Self { measured: 0, measured_bytes: 0, measured_prompt_tokens: 0, measured_output_tokens: 0, evidence, ..self }
    }

    #[must_use]
    pub fn without_flex(self) -> Self {
        let generated_tokens = self.generated_tokens.saturating_sub(self.flex_tokens);
        let slot_micros = self.slot_micros.saturating_sub(self.flex_slot_micros);
        Self { generated_tokens, slot_micros, flex_tokens: 0, flex_slot_micros: 0, ..self }
    }

    fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64, on_sums: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            arrived: operation(self.arrived, other.arrived),
            arrived_bytes: operation(self.arrived_bytes, other.arrived_bytes),
            refused: operation(self.refused, other.refused),
            engine_failures: operation(self.engine_failures, other.engine_failures),
            failed: operation(self.failed, other.failed),
            answered: operation(self.answered, other.answered),
            prompt_tokens: operation(self.prompt_tokens, other.prompt_tokens),
            generated_tokens: operation(self.generated_tokens, other.generated_tokens),
            slot_micros: operation(self.slot_micros, other.slot_micros),
            flex_tokens: operation(self.flex_tokens, other.flex_tokens),
            flex_slot_micros: operation(self.flex_slot_micros, other.flex_slot_micros),
            full_micros: operation(self.full_micros, other.full_micros),
            full_tokens: operation(self.full_tokens, other.full_tokens),
            first_tokens: operation(self.first_tokens, other.first_tokens),
            first_token_micros: operation(self.first_token_micros, other.first_token_micros),
            measured: operation(self.measured, other.measured),
            measured_bytes: operation(self.measured_bytes, other.measured_bytes),
            measured_prompt_tokens: operation(self.measured_prompt_tokens, other.measured_prompt_tokens),
            measured_output_tokens: operation(self.measured_output_tokens, other.measured_output_tokens),
            evidence: self.evidence.combine(other.evidence, on_sums),
            delays: self.delays.combine(other.delays, operation),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::health::Reason;

    fn parse_with(field: &str, value: Value) -> Result<LoadReport, ReportError> {
        let mut report = json!({
            "version": 1, "bootId": "b", "verdict": {"level": "OK", "reason": "Serving", "message": ""},
            "slots": 2, "running": 2, "queued": 1, "peakInFlight": 3, "tokensPerSecond": 1.5, "totals": {},
        });
        report[field] = value;
        LoadReport::parse(report.to_string().as_bytes())
    }

    #[test]
    fn an_older_sidecar_may_lack_fields_and_a_newer_one_may_add_fields_and_reasons() {
        assert_eq!(parse_with("novel", json!(1)).unwrap().in_flight(), 3);
        let verdict = json!({"level": "Warning", "reason": "Novel", "message": ""});
        assert_eq!(parse_with("verdict", verdict).unwrap().verdict.reason, Reason::Unknown);
    }

    #[test]
    fn impossible_reports_are_refused() {
        for (field, value) in [
            ("version", json!(2)),
            ("slots", json!(0)),
            ("queued", json!(u32::MAX)),
            ("running", json!(-1)),
            ("tokensPerSecond", json!(-0.5)),
            ("tokensPerSecond", json!(1e300)),
            ("statistics", json!({"meanOutputTokens": -1})),
            ("totals", json!({"evidence": [[1e300, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]})),
            ("resources", json!({"cpuCores": -1.0})),
        ] {
            assert!(parse_with(field, value).is_err(), "{field}");
        }
    }
}
