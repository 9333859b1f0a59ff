//! One task for each service, which stores what its pods have held and its callers have used. It runs for as long as any
//! of its pods does, which may be longer than the resource.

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
use weir_protocol::usage::{BatchId, Collection};

use crate::act::records::OpenRecords;
use crate::decide::usage::HeldPods;
use crate::model::books::Books;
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
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const COLLECTION_LIMIT: Duration = Duration::from_secs(60);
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

struct Collector {
    /// `NAMESPACE/NAME`.
    service: String,
    service_uid: String,
    pods: HeldPods,
    /// Until it is stored.
    has_news: bool,
    next_collection: Instant,
    last_write: Option<(Instant, Month)>,
}

pub async fn run(keeping: Arc<Bookkeeping>, mut changes: watch::Receiver<Arc<Objects>>) {
    let mut has_callers = keeping.platform.has_callers.subscribe();
    loop {
        let resource = changes.borrow_and_update().resource.clone().filter(|_| *has_callers.borrow_and_update());
        if let Some((resource, key)) = resource.zip(keeping.key.as_ref()) {
            let collector = Collector {
                service: format!("{}/{}", resource.namespace, resource.name),
                service_uid: resource.uid.clone(),
                pods: HeldPods::default(),
                has_news: false,
                next_collection: Instant::now(),
                last_write: None,
            };
            drop(resource);
            // Boxed, so that it costs next to nothing where there are no Callers.
            Box::pin(collector.follow(&keeping, key, &mut changes)).await;
        }
        tokio::select! {
            changed = changes.changed() => if changed.is_err() { return },
            _ = has_callers.changed() => {}
        }
    }
}

impl Collector {
    /// Returns when nothing of the service is left, or no Caller.
    async fn follow(mut self, keeping: &Bookkeeping, key: &GatewayKey, changes: &mut watch::Receiver<Arc<Objects>>) {
        let mut leading = keeping.leading.clone();
        loop {
            let is_gone = changes.has_changed().is_err();
            // What was used before the last Caller went is still collected.
            let is_last = !*keeping.platform.has_callers.borrow();
            self.observe(&changes.borrow_and_update().clone());
            let is_leader = *leading.borrow_and_update();
            self.has_news |= is_last;
            let is_stored = is_leader && self.keep_up(keeping, key).await;
            if !is_leader {
                self.pods.forget_long_gone(whole_seconds());
                self.note_collected(keeping, Timestamp::UNIX_EPOCH);
            }
            if is_last || (is_gone && self.pods.0.is_empty()) {
                keeping.books.lock().uncollected_since.remove(&self.service);
                return;
            }

            let next = match is_stored {
                true if self.pods.has_closing() => Instant::now() + CLOSING_PERIOD,
                true => self.next_collection,
                false => Instant::now() + if is_leader { RETRY_PAUSE } else { PERIOD },
            };
            let news = async {
                sleep(if is_leader && !is_stored { RETRY_PAUSE } else { CLOSING_PERIOD / 5 }).await;
                tokio::select! {
                    _ = changes.changed(), if !is_gone => {}
                    _ = leading.changed() => {}
                }
            };
            tokio::select! {
                () = news => {}
                () = sleep_until(next) => {}
            }
        }
    }

    fn observe(&mut self, objects: &Objects) {
        if let Some(resource) = &objects.resource {
            self.service_uid.clone_from(&resource.uid);
        }
        let pods: Vec<_> = objects.pods.values().map(Arc::as_ref).collect();
        self.has_news |= self.pods.observe(&pods, &self.service_uid, whole_seconds());
    }

    /// Makes any collection that is due, and returns whether it succeeded.
    async fn keep_up(&mut self, keeping: &Bookkeeping, key: &GatewayKey) -> bool {
        let services = keeping.books.lock().uncollected_since.len();
        let period = PERIOD.max(PERIOD_PER_SERVICE * services as u32);
        let is_due = self.has_news || Instant::now() >= self.next_collection;
        if !is_due && !self.pods.has_closing() {
            return true;
        }
        let began = whole_seconds();
        let rounds = async {
            let mut adds_time =
                self.has_news || (is_due && self.last_write.is_none_or(|(at, _)| at.elapsed() > period * IDLE_PERIODS));
            for _ in 0..MOST_ROUNDS {
                if !self.collect(keeping, key, !is_due, adds_time).await? {
                    break;
                }
                adds_time = false;
            }
            anyhow::Ok(())
        };
        let _permit = keeping.permits.acquire().await;
        if let Err(error) = timeout(COLLECTION_LIMIT, Box::pin(rounds)).await.map_err(anyhow::Error::from).flatten() {
            tracing::warn!(service = self.service, "cannot store usage, which waits in the pods: {error:#}");
            return false;
        }
        if is_due {
            self.has_news = false;
            self.next_collection = Instant::now() + period;
            self.note_collected(keeping, began);
        }
        true
    }

    /// Stores one batch of each pod. With none, it writes only if it `adds_time`. Returns whether any pod has more.
    async fn collect(
        &mut self,
        keeping: &Bookkeeping,
        key: &GatewayKey,
        only_if_closing: bool,
        adds_time: bool,
    ) -> kube::Result<bool> {
        let month = Month::of(whole_seconds());
        let asked = self.pods.0.iter().filter(|(_, pod)| pod.is_deleted || !only_if_closing);
        let questions = asked.filter_map(|(uid, pod)| {
            let collection =
                Collection { token: key.token(&pod.service_uid), stored: pod.stored.clone(), only_if_closing };
            Some((uid.clone(), pod.sidecar?, collection))
        });
        let mut answers =
            stream::iter(questions.collect::<Vec<_>>())
                .map(|(uid, sidecar, collection)| async move {
                    (uid, usage::ask(&keeping.http, sidecar, &collection).await)
                })
                .buffer_unordered(PODS_AT_ONCE);

        let mut records = OpenRecords::new(&keeping.records, &self.service, month);
        let mut stored = Vec::<(String, BatchId)>::new();
        let mut has_more = false;
        while let Some((uid, answer)) = answers.next().await {
            let handover =
                answer.inspect_err(|error| tracing::debug!(uid, "no usage from a pod: {error:#}")).unwrap_or_default();
            // Its node's clock may have reached a new month first.
            let Some(batch) = handover.batch.filter(|batch| batch.month <= month) else { continue };
            if let Some(record) = records.get(batch.month).await? {
                self.pods.add_batch(record, &uid, &batch);
            }
            stored.push((uid, batch.id));
            has_more |= handover.has_more;
        }
        if self.pods.0.is_empty() || (stored.is_empty() && !adds_time) {
            return Ok(false);
        }

        if self.last_write.is_none_or(|(_, written)| written != month) && self.pods.began_before(month.start()) {
            records.get(month.plus(-1)).await?;
        }
        records.get(month).await?;
        records.all().for_each(|record| self.pods.add_time(record, whole_seconds()));
        records.write().await?;

        if let Some(record) = records.all().find(|record| record.month == month) {
            let lines = UsageRecordSpec { pods: Vec::new(), ..record.clone() };
            keeping.books.lock().records.insert(self.service.clone(), Arc::new(lines));
        }
        for (uid, id) in stored {
            self.pods.0.entry(uid).and_modify(|pod| pod.stored = Some(id));
        }
        self.pods.forget_gone();
        self.last_write = Some((Instant::now(), month));
        Ok(has_more)
    }

    fn note_collected(&self, keeping: &Bookkeeping, until: Timestamp) {
        let mut books = keeping.books.lock();
        if self.pods.0.is_empty() {
            books.uncollected_since.remove(&self.service);
        } else {
            books.uncollected_since.insert(self.service.clone(), until);
        }
    }
}
