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
    /// For each service that has pods.
    pub uncollected: HashMap<String, Uncollected>,
}

/// A service's pods may hold usage from `since` on that is not stored.
#[derive(Clone, Copy)]
pub struct Uncollected {
    pub since: Timestamp,
    /// After this it is no longer waited for. Gateways count the time waited twice, for every caller.
    pub overdue_at: Timestamp,
}

/// One month's usage at one moment.
pub struct Totals {
    pub month: Month,
    pub records: Vec<Arc<UsageRecordSpec>>,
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
        let records = self.records.values().filter(|record| record.month == month).cloned().collect();
        let awaited = self.uncollected.values().filter(|service| time < service.overdue_at);
        Some(Totals { month, records, counted_until: awaited.map(|service| service.since).fold(time, Timestamp::min) })
    }
}
