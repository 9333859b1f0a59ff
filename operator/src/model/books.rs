//! This month's usage, as the leader has last stored or read it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use weir_crds::UsageRecordSpec;
use weir_protocol::month::Month;

/// Both maps are by `NAMESPACE/NAME`.
#[derive(Default)]
pub struct Books {
    /// The month of which every record has been read.
    pub month: Option<Month>,
    pub records: BTreeMap<String, Arc<UsageRecordSpec>>,
    /// For each service that has pods, the time from which they may hold usage that is not stored.
    pub uncollected_since: HashMap<String, Timestamp>,
}

/// What all callers have used.
pub struct Totals {
    pub month: Month,
    pub tokens_by_caller: HashMap<String, u64>,
    pub counted_until: Timestamp,
}

impl Books {
    /// Takes the whole list of a month. What has been stored since that list was made stays.
    pub fn open(&mut self, month: Month, listed: Vec<UsageRecordSpec>) {
        self.month = Some(month);
        self.records.retain(|_, record| record.month == month);
        for record in listed {
            self.records.entry(record.service.clone()).or_insert_with(|| Arc::new(record));
        }
    }

    /// For an operator that does not lead, whose figures would fall behind.
    pub fn close(&mut self) {
        self.month = None;
        self.records.clear();
    }

    /// `None` until the month of `time` has been read.
    pub fn totals(&self, time: Timestamp) -> Option<Totals> {
        let month = self.month.filter(|&month| month == Month::of(time))?;
        let mut tokens_by_caller = HashMap::<String, u64>::new();
        for line in self.records.values().filter(|record| record.month == month).flat_map(|record| &record.lines) {
            let tokens = tokens_by_caller.entry(line.caller.clone()).or_default();
            *tokens = tokens.saturating_add(line.prompt_tokens).saturating_add(line.generated_tokens);
        }
        let counted_until = self.uncollected_since.values().copied().fold(time, Timestamp::min);
        Some(Totals { month, tokens_by_caller, counted_until })
    }
}
