//! How the operator collects what each caller has used of a pod.
//!
//! A sidecar seals its counts into a numbered batch, and offers that batch until it is told that it is stored. The
//! operator stores the number with the sums, in one write. So a batch counts once, whoever restarts.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::month::Month;

/// On the sidecar's admin port. It takes a [`Collection`] and gives a [`Handover`].
pub const ROUTE: &str = "/usage";
/// The most callers in a batch, and in a service's month. The rest are added up as [`OTHERS`].
pub const MAX_LINES: usize = 5000;
/// Room for a batch of that many.
pub const MAX_BYTES: usize = 2 << 20;

/// The lines that are no Caller's. No Caller's name has a bracket.
pub const NO_CALLER: &str = "(no caller)";
pub const OTHERS: &str = "(others)";
pub const IDLE: &str = "(idle)";
/// The time of pods whose sidecar cannot tell who used them.
pub const UNMEASURED: &str = "(unmeasured)";
/// Ends the key of a line of flex requests.
const FLEX_SUFFIX: &str = ":flex";

/// What a line is of. As text it is `CALLER[/ADAPTER][:flex]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey<'a> {
    pub caller: &'a str,
    pub adapter: Option<&'a str>,
    pub is_flex: bool,
}

impl<'a> LineKey<'a> {
    pub fn parse(text: &'a str) -> Self {
        let (names, is_flex) = text.strip_suffix(FLEX_SUFFIX).map_or((text, false), |names| (names, true));
        let (caller, adapter) =
            names.split_once('/').map_or((names, None), |(caller, adapter)| (caller, Some(adapter)));
        Self { caller, adapter, is_flex }
    }
}

impl fmt::Display for LineKey<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.caller)?;
        if let Some(adapter) = self.adapter {
            write!(formatter, "/{adapter}")?;
        }
        formatter.write_str(if self.is_flex { FLEX_SUFFIX } else { "" })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Collection {
    /// The gateways' [token](crate::token) for the service.
    pub token: String,
    /// The last batch that is stored.
    pub stored: Option<BatchId>,
    /// Asks for a batch only if the sidecar is about to stop.
    pub only_if_closing: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    pub batch: Option<Batch>,
    /// Another batch is due as soon as this one is stored.
    pub has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BatchId {
    pub boot_id: String,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: BatchId,
    pub month: Month,
    /// By [`LineKey`].
    pub lines: BTreeMap<Arc<str>, Line>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Line {
    pub requests: u64,
    /// The cached ones included.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub generated_tokens: u64,
    /// The replica's time. Each moment is divided evenly among the sequences that run in it.
    pub seconds: f64,
}

impl Line {
    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.prompt_tokens += other.prompt_tokens;
        self.cached_tokens += other.cached_tokens;
        self.generated_tokens += other.generated_tokens;
        self.seconds += other.seconds;
    }
}

impl Batch {
    /// A batch comes from a tenant's pod, which may run anything.
    pub fn is_possible(&self) -> bool {
        const MAX_COUNT: u64 = 1 << 42;
        const MONTH_SECONDS: f64 = 31.0 * 86_400.0;
        let is_name = |name: &str| {
            let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
            let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
            [NO_CALLER, OTHERS].contains(&name) || (name.len() <= 63 && starts_well && name.bytes().all(is_allowed))
        };
        let is_line = |line: &Line| {
            let counts = [line.requests, line.prompt_tokens, line.cached_tokens, line.generated_tokens];
            counts.iter().all(|&count| count < MAX_COUNT) && (0.0..2.0 * MONTH_SECONDS).contains(&line.seconds)
        };
        let is_key = |key: LineKey<'_>| is_name(key.caller) && key.adapter.is_none_or(is_name);
        self.id.boot_id.len() <= 32 && self.lines.iter().all(|(key, line)| is_key(LineKey::parse(key)) && is_line(line))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_batch_names_only_what_could_be_a_caller_with_figures_that_could_be() {
        for (lines, expected) in [
            (json!({"team-a": {"requests": 1}, NO_CALLER: {"seconds": 1.5}}), true),
            (json!({"team-a/legal": {}}), true),
            (json!({"team-a/legal:flex": {}, "(no caller):flex": {}}), true),
            (json!({"team-a:other": {}}), false),
            (json!({"team-a/=cmd()": {}}), false),
            (json!({IDLE: {}}), false),
            (json!({"=cmd()": {}}), false),
            (json!({"-1": {}}), false),
            (json!({"team-a": {"seconds": -1}}), false),
            (json!({"team-a": {"promptTokens": u64::MAX}}), false),
        ] {
            let batch = json!({"id": {"bootId": "b", "number": 1}, "month": "2027-01", "lines": lines});
            assert_eq!(serde_json::from_value::<Batch>(batch).unwrap().is_possible(), expected, "{lines}");
        }
    }
}
