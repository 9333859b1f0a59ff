//! Reads, writes and deletes usage records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, ResourceExt};
use weir_crds::{MONTH_LABEL, UsageRecord, UsageRecordSpec};
use weir_protocol::month::Month;

/// Before the current one.
const MONTHS_KEPT: i16 = 13;
/// A record may take a megabyte.
const PAGE_SIZE: u32 = 20;

/// The records of one service that one collection has read, to be written back together.
pub struct OpenRecords<'a> {
    api: &'a Api<UsageRecord>,
    service: &'a str,
    /// Before this month usage was not kept, and a part of it would mislead.
    first: Month,
    by_month: BTreeMap<Month, Option<Open>>,
}

struct Open {
    record: UsageRecord,
    as_read: UsageRecordSpec,
}

impl<'a> OpenRecords<'a> {
    pub fn new(api: &'a Api<UsageRecord>, service: &'a str, first: Month) -> Self {
        Self { api, service, first, by_month: BTreeMap::new() }
    }

    /// `None` for a month before the first that has no record.
    pub async fn get(&mut self, month: Month) -> kube::Result<Option<&mut UsageRecordSpec>> {
        let open = match self.by_month.entry(month) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                let empty = UsageRecordSpec::new(month, self.service.into());
                let name = empty.name();
                let record = self.api.get_opt(&name).await?;
                let record = record.or((month >= self.first).then(|| UsageRecord::new(&name, empty)));
                place.insert(record.map(|record| Open { as_read: record.spec.clone(), record }))
            }
        };
        Ok(open.as_mut().map(|open| &mut open.record.spec))
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut UsageRecordSpec> {
        self.by_month.values_mut().flatten().map(|open| &mut open.record.spec)
    }

    /// Each is written only over the version that was read, so that two writers lose nothing of each other's.
    pub async fn write(&mut self) -> kube::Result<()> {
        for Open { record, .. } in self.by_month.values_mut().flatten().filter(|open| open.record.spec != open.as_read)
        {
            let month = record.spec.month.to_string();
            record.labels_mut().insert(MONTH_LABEL.into(), month);
            if record.metadata.resource_version.is_some() {
                self.api.replace(&record.name_any(), &PostParams::default(), record).await?;
            } else {
                self.api.create(&PostParams::default(), record).await?;
            }
        }
        Ok(())
    }
}

pub async fn list(api: &Api<UsageRecord>, month: Month) -> kube::Result<Vec<UsageRecordSpec>> {
    let mut options = ListParams::default().labels(&format!("{MONTH_LABEL}={month}")).limit(PAGE_SIZE);
    let mut records = Vec::new();
    loop {
        let page = api.list(&options).await?;
        records.extend(page.items.into_iter().map(|record| UsageRecordSpec { pods: Vec::new(), ..record.spec }));
        options.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if options.continue_token.is_none() {
            return Ok(records);
        }
    }
}

/// It names the months to delete, so that a clock that is years off deletes nothing.
pub async fn delete_expired(api: &Api<UsageRecord>, current: Month) -> kube::Result<()> {
    let expired: Vec<_> = (1..=6).map(|months| current.plus(-MONTHS_KEPT - months).to_string()).collect();
    let selected = ListParams::default().labels(&format!("{MONTH_LABEL} in ({})", expired.join(",")));
    api.delete_collection(&DeleteParams::default(), &selected).await.map(drop)
}
