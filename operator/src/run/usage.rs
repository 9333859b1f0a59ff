//! One task for each service, which stores what its pods have held and its callers have used. It runs for as long as any
//! of its pods does, which may be longer than the resource.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use weir_crds::{UsageRecord, UsageRecordSpec};
use weir_protocol::month::Month;
use weir_protocol::token::GatewayKey;
use weir_protocol::usage::{BatchId, Collection, Handover};

use crate::act::records::OpenRecords;
use crate::decide::usage::{HeldPod, HeldPods};
use crate::model::books::{Books, Uncollected};
use crate::model::observed::Objects;
use crate::observe::platform::Platform;
use crate::observe::{json, usage};

const PERIOD: Duration = Duration::from_secs(15);
/// With many services the period grows, so that together they write at most five times a second.
const PERIOD_PER_SERVICE: Duration = Duration::from_millis(200);
/// A service that has had no request is written in one period of this many.
const IDLE_PERIODS: u32 = 4;
/// A sidecar that is closing waits for its last collection, and holds its pod's GPUs meanwhile.
const CLOSING_PERIOD: Duration = Duration::from_millis(500);
/// Changes of pods come in bursts.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const COLLECTION_LIMIT: Duration = Duration::from_secs(60);
/// A service that could not be collected for this many periods holds up no caller's monthly count.
const OVERDUE_PERIODS: u32 = 4;
/// A sidecar that has just started may miss a question.
const UNANSWERED_TO_WARN: u32 = 3;
/// Each answer may take 2 MiB.
const SERVICES_AT_ONCE: usize = 8;
const PODS_AT_ONCE: usize = 4;
/// Enough for a closing sidecar's sealed batch, its last one, and the word that both are stored.
const MOST_ROUNDS: usize = 3;

/// What all those tasks share.
pub struct Bookkeeping {
    pub platform: Arc<Platform>,
    pub records: Api<UsageRecord>,
    pub books: Arc<Mutex<Books>>,
    key: Option<GatewayKey>,
    leading: watch::Receiver<bool>,
    http: reqwest::Client,
    permits: Semaphore,
}

impl Bookkeeping {
    pub fn new(
        client: &Client,
        platform: Arc<Platform>,
        books: Arc<Mutex<Books>>,
        key: Option<GatewayKey>,
        leading: watch::Receiver<bool>,
    ) -> reqwest::Result<Self> {
        let http = json::client().pool_max_idle_per_host(0).build()?;
        let records = Api::default_namespaced(client.clone());
        Ok(Self { platform, records, books, key, leading, http, permits: Semaphore::new(SERVICES_AT_ONCE) })
    }
}

/// The time, as the API server holds it.
pub fn whole_seconds() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

struct Collector<'a> {
    keeping: &'a Bookkeeping,
    key: &'a GatewayKey,
    /// `NAMESPACE/NAME`.
    service: &'a str,
    pods: HeldPods,
    /// A sidecar has started or a pod has gone, and that is not stored yet.
    has_news: bool,
    next_collection: Instant,
    last_write: Option<LastWrite>,
}

#[derive(Clone, Copy)]
struct LastWrite {
    at: Instant,
    month: Month,
}

/// Which pods a collection asks, and when it writes.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Those that are about to stop. It writes if any has a batch.
    Closing,
    /// The same, for all pods.
    Batches,
    /// It writes in any case, for the pods' time.
    BatchesAndTime,
}

/// `service` is `NAMESPACE/NAME`.
pub async fn run(keeping: Arc<Bookkeeping>, service: String, mut changes: watch::Receiver<Arc<Objects>>) {
    let Some(key) = &keeping.key else { return };
    let mut has_callers = keeping.platform.has_callers.subscribe();
    loop {
        if *has_callers.borrow_and_update() {
            let collector = Collector {
                keeping: &keeping,
                key,
                service: &service,
                pods: HeldPods::default(),
                has_news: false,
                next_collection: Instant::now(),
                last_write: None,
            };
            // Boxed, so that it costs next to nothing where there are no Callers.
            Box::pin(collector.follow(&mut changes)).await;
            keeping.books.lock().uncollected.remove(&service);
        }
        tokio::select! {
            changed = changes.changed() => if changed.is_err() { return },
            _ = has_callers.changed() => {}
        }
    }
}

impl Collector<'_> {
    /// Returns when nothing of the service is left, or no Caller.
    async fn follow(mut self, changes: &mut watch::Receiver<Arc<Objects>>) {
        let mut leading = self.keeping.leading.clone();
        loop {
            let is_gone = changes.has_changed().is_err();
            let has_callers = *self.keeping.platform.has_callers.borrow();
            let objects = changes.borrow_and_update().clone();
            self.has_news |=
                self.pods.observe(&objects.pods.values().map(Arc::as_ref).collect::<Vec<_>>(), whole_seconds());
            drop(objects);
            // What was used before the last Caller went is still collected.
            self.has_news |= !has_callers;

            let is_leader = *leading.borrow_and_update();
            let next = if is_leader { self.lead().await } else { self.stand_by() };
            if !has_callers || (is_gone && self.pods.0.is_empty()) {
                return;
            }
            sleep(SHORTEST_PERIOD).await;
            tokio::select! {
                _ = changes.changed(), if !is_gone => {}
                _ = leading.changed() => {}
                () = sleep_until(next) => {}
            }
        }
    }

    /// Each of these two returns when to look again.
    fn stand_by(&mut self) -> Instant {
        self.pods.forget_long_gone(whole_seconds());
        // If this operator comes to lead, it cannot know when the last collection was.
        self.note_uncollected(Timestamp::UNIX_EPOCH);
        Instant::now() + PERIOD
    }

    async fn lead(&mut self) -> Instant {
        let is_due = Instant::now() >= self.next_collection;
        let is_stale = self.last_write.is_none_or(|write| write.at.elapsed() > self.period() * IDLE_PERIODS);
        let reach = if self.has_news || (is_due && is_stale) {
            Reach::BatchesAndTime
        } else if is_due {
            Reach::Batches
        } else if self.pods.has_closing() {
            Reach::Closing
        } else {
            return self.next_collection;
        };

        let began = whole_seconds();
        if let Err(error) = Box::pin(self.collect(reach)).await {
            tracing::warn!(service = self.service, "cannot store usage, which waits in the pods: {error:#}");
            sleep(RETRY_PAUSE).await;
            return Instant::now();
        }
        if reach != Reach::Closing {
            self.has_news = false;
            self.next_collection = Instant::now() + self.period();
            if !self.pods.has_silent() {
                self.note_uncollected(began);
            }
        }
        if self.pods.has_closing() { Instant::now() + CLOSING_PERIOD } else { self.next_collection }
    }

    fn period(&self) -> Duration {
        PERIOD.max(PERIOD_PER_SERVICE * self.keeping.books.lock().uncollected.len() as u32)
    }

    async fn collect(&mut self, mut reach: Reach) -> anyhow::Result<()> {
        let _permit = self.keeping.permits.acquire().await;
        for _ in 0..MOST_ROUNDS {
            let has_more = timeout(COLLECTION_LIMIT, self.collect_once(reach)).await??;
            if !has_more {
                break;
            }
            if reach == Reach::BatchesAndTime {
                reach = Reach::Batches;
            }
        }
        Ok(())
    }

    /// Stores one batch of each pod, and returns whether any has more.
    async fn collect_once(&mut self, reach: Reach) -> kube::Result<bool> {
        let keeping = self.keeping;
        let month = Month::of(whole_seconds());
        let lacks_last_month =
            self.last_write.is_none_or(|write| write.month != month) && self.pods.began_before(month.start());
        let has_last_month = lacks_last_month && keeping.platform.had_callers_before(month.start());
        let mut records =
            OpenRecords::new(&keeping.records, self.service, if has_last_month { month.plus(-1) } else { month });

        let ask =
            |(uid, sidecar, collection)| async move { (uid, usage::ask(&keeping.http, sidecar, &collection).await) };
        let mut answers = stream::iter(self.questions(reach)).map(ask).buffer_unordered(PODS_AT_ONCE);
        let mut stored = Vec::<(String, BatchId)>::new();
        let mut has_more = false;
        while let Some((uid, answer)) = answers.next().await {
            let handover = self.note_answer(&uid, answer);
            // Its node's clock may have reached a new month first.
            let Some(batch) = handover.batch.filter(|batch| batch.month <= month) else { continue };
            if let Some(record) = records.get(batch.month).await? {
                self.pods.add_batch(record, &uid, &batch);
            }
            stored.push((uid, batch.id));
            has_more |= handover.has_more;
        }
        if self.pods.0.is_empty() || (stored.is_empty() && reach != Reach::BatchesAndTime) {
            return Ok(false);
        }

        if lacks_last_month {
            records.get(month.plus(-1)).await?;
        }
        records.get(month).await?;
        records.all().for_each(|record| self.pods.add_time(record, whole_seconds()));
        records.write().await?;

        if let Some(record) = records.all().find(|record| record.month == month) {
            let lines = UsageRecordSpec { pods: Vec::new(), ..record.clone() };
            keeping.books.lock().records.insert(self.service.into(), Arc::new(lines));
        }
        for (uid, id) in stored {
            self.pods.0.entry(uid).and_modify(|pod| pod.stored = Some(id));
        }
        self.pods.forget_gone();
        self.last_write = Some(LastWrite { at: Instant::now(), month });
        Ok(has_more)
    }

    /// Each with its pod's uid and address.
    fn questions(&self, reach: Reach) -> Vec<(String, IpAddr, Collection)> {
        let only_if_closing = reach == Reach::Closing;
        let asked = self.pods.0.iter().filter(|(_, pod)| pod.is_deleted || !only_if_closing);
        let question = |(uid, pod): (&String, &HeldPod)| {
            let token = self.key.token(pod.service_uid.as_ref()?);
            Some((uid.clone(), pod.sidecar?, Collection { token, stored: pod.stored.clone(), only_if_closing }))
        };
        asked.filter_map(question).collect()
    }

    fn note_answer(&mut self, uid: &str, answer: anyhow::Result<Handover>) -> Handover {
        if let Some(pod) = self.pods.0.get_mut(uid) {
            pod.unanswered = if answer.is_ok() { 0 } else { pod.unanswered.saturating_add(1) };
            if let Err(error) = &answer
                && pod.unanswered == UNANSWERED_TO_WARN
                && !pod.is_deleted
            {
                tracing::warn!(service = self.service, "cannot collect a pod's usage, which waits there: {error:#}");
            }
        }
        answer.unwrap_or_default()
    }

    fn note_uncollected(&self, since: Timestamp) {
        let overdue_at = whole_seconds() + self.period() * OVERDUE_PERIODS;
        let mut books = self.keeping.books.lock();
        if self.pods.0.is_empty() {
            books.uncollected.remove(self.service);
        } else {
            books.uncollected.insert(self.service.into(), Uncollected { since, overdue_at });
        }
    }
}
