//! Keeps the status of Callers and aliases, and the month's books that it rests on.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep};
use weir_crds::{RawAlias, RawCaller};
use weir_protocol::month::Month;

use super::service::Context;
use super::usage::{Bookkeeping, whole_seconds};
use crate::act::platform::report;
use crate::act::records;
use crate::decide::aliases;
use crate::decide::callers::CallerStatuses;

const PERIOD: Duration = Duration::from_secs(1);
/// For each kind. Thousands of callers may have new figures at once.
const WRITES_PER_ROUND: usize = 10;
const RETRY_PERIOD: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>, keeping: Arc<Bookkeeping>) {
    let mut statuses = CallerStatuses::default();
    let mut next_opening = Instant::now();
    loop {
        sleep(PERIOD).await;
        if !*context.leading.borrow() {
            keeping.books.lock().close();
            continue;
        }
        let month = Month::of(Timestamp::now());
        let is_open = keeping.books.lock().month == Some(month);
        if !is_open && *keeping.platform.has_callers.borrow() && Instant::now() >= next_opening {
            next_opening = Instant::now() + RETRY_PERIOD;
            if let Err(error) = open_books(&keeping, month).await {
                tracing::warn!(%error, "cannot read this month's usage");
            }
        }
        report_callers(&context, &keeping, &mut statuses).await;
        report_aliases(&context, &keeping).await;
    }
}

async fn open_books(keeping: &Bookkeeping, month: Month) -> kube::Result<()> {
    if let Err(error) = records::delete_expired(&keeping.records, month).await {
        tracing::warn!(%error, "cannot delete old usage");
    }
    let listed = records::list(&keeping.records, month).await?;
    keeping.books.lock().open(month, listed);
    Ok(())
}

async fn report_callers(context: &Context, keeping: &Bookkeeping, statuses: &mut CallerStatuses) {
    let kept: Vec<_> = keeping.platform.callers.read().values().cloned().collect();
    let callers: Vec<_> = kept.iter().map(Arc::as_ref).collect();
    let time = whole_seconds();
    let totals = keeping.books.lock().totals(time);
    let own_namespace = &keeping.platform.own_namespace;
    let aliases: Vec<_> = keeping.platform.aliases.read().values().cloned().collect();
    let aliases: Vec<_> = aliases.iter().filter_map(|alias| alias.usable(own_namespace)).collect();
    let decided = statuses.decide(&callers, &aliases, own_namespace, totals.as_ref(), time);
    let mut due: Vec<_> =
        callers.into_iter().zip(decided).filter(|(it, new)| it.status.as_ref() != Some(new)).collect();
    // A new reason goes first, and then the figures that are oldest. A write that keeps failing holds up no other.
    fastrand::shuffle(&mut due);
    due.sort_by_key(|(caller, new)| {
        let shown = caller.status.as_ref().filter(|shown| shown.message == new.message)?;
        Some(shown.usage.as_ref().map(|usage| usage.counted_until.0))
    });
    let writes = due.into_iter().take(WRITES_PER_ROUND);
    join_all(writes.map(|(caller, status)| report::<RawCaller, _, _>(&context.sources.server, caller, status))).await;
}

async fn report_aliases(context: &Context, keeping: &Bookkeeping) {
    let kept: Vec<_> = keeping.platform.aliases.read().values().cloned().collect();
    let all: Vec<_> = kept.iter().map(Arc::as_ref).collect();
    let decided =
        aliases::statuses(&all, &keeping.platform.own_namespace, |name| context.sources.cache.is_served(name));
    let mut due: Vec<_> = all.into_iter().zip(decided).filter(|(it, new)| it.status.as_ref() != Some(new)).collect();
    fastrand::shuffle(&mut due);
    let writes = due.into_iter().take(WRITES_PER_ROUND);
    join_all(writes.map(|(alias, status)| report::<RawAlias, _, _>(&context.sources.server, alias, status))).await;
}
